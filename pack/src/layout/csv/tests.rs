use fieldmark_imaging::{Header, Size};

use super::*;
use crate::object::{Choice, choose};

const CLEAN: &str = "image,label,split,x1,y1,x2,y2\n\
                     images/1.jpg,Škoda,train,1,2.5,30,40\n\
                     images/2.jpg,\"Audi, A4\",test,,,,\n";
const READ: [&str; 2] = ["images/1.jpg|Škoda|train|[1, 3, 30, 40]", "images/2.jpg|Audi, A4|test|"];

fn listing(text: &str) -> Result<Listing, Error> {
    let source = Source::of_names(
        ["a/3.jpg", "b/3.jpg", "images/1.jpg", "images/2.jpg"].map(String::from).into_iter(),
    );
    let mut listing = list("a.csv", text, &mut Paths::new(&source))?;
    listing.merge().map(|()| listing)
}

fn rows(text: &str) -> Vec<String> {
    let header = Header { size: Size::new(100, 100), plain_jpeg: true, orientation: 1 };
    let show = |entry: Entry| {
        let Choice { class, object, .. } = choose(&entry, &header);
        let object =
            object.map_or(String::new(), |object| format!("{:?}", <[u32; 4]>::from(object)));
        format!(
            "{}|{}|{}|{object}",
            entry.image,
            class.map_or("", |class| class),
            entry.split.unwrap_or(Split::Train)
        )
    };
    listing(text).unwrap().entries.into_iter().map(show).collect()
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let variants = [
        CLEAN,
        &CLEAN.replace('\n', "\r\n"),
        &CLEAN.replace('\n', "\r"),
        &CLEAN.replace('\n', ",,\n\n,,,\n"),
        &CLEAN.replace("images/", r"C:\My cars\Images\"),
        &CLEAN.replace("images/", r".\images\"),
        &CLEAN.replace("images/", ""),
        &CLEAN.replace("test,,,,", "Testing,NA,NA,NA,NA"),
        &CLEAN.replace("test,,,,", "test"),
        &CLEAN.replace('Š', "S\u{30c}").replace(' ', "\u{a0} "),
        &CLEAN.repeat(2),
        &CLEAN.replace("split", "is_train").replace("train,1", "1,1").replace("test", "False"),
        &CLEAN.replace("image,", "id,shot,").replace("images/", "3,"),
        &CLEAN.replace(".jpg", ""),
        "id,class,set,x_center,y_center,width,height\n1,Škoda,train,0.155,0.215,0.29,0.37\n2,\"Audi, A4\",test",
        &format!("Images\nexported on Monday, by Kim\n\n{CLEAN}"),
        "sep=;\nFile Name;Class;Set;XMin;YMin;XMax;YMax\n\
         images/1.jpg;Škoda;train;1,0;2,5;30;40\nimages/2.jpg;Audi, A4;test;;;;",
        "\tsplit \t label\timage\tx\ty\tw\th\n\
         0\ttest\tAudi, A4\timages/2.jpg\n1\t train\tŠkoda\u{a0}\timages/1.jpg\t1\t2.5\t29\t37.5",
    ];
    for text in variants {
        assert_eq!(rows(text), READ, "{text}");
    }
}

#[test]
fn what_could_be_misread_is_refused_with_its_line_and_cause() {
    let boxed = "image;label;x1;y1;x2;y2\nimages/1.jpg;a;";
    let cases: [(&str, &str); 13] = [
        ("images/1.jpg,a\n", "a.csv:1: no header"),
        ("image,kind\nimages/1.jpg,a\n", "a.csv:1: no column holds the labels"),
        ("title\nimage,label,x1,y1,x2\n", "a.csv:2: some of a box's columns"),
        ("image,label,Label\n", "a.csv:1: two columns"),
        ("image,label\n", "a.csv:1: there are no rows"),
        ("image,label\r\n\r\n\r\nimages/1.jpg,Audi, A4\r\n", "a.csv:4: the header has 2 cells"),
        ("image,label\rimages/1.jpg,a\rTotal\r", "a.csv:3: the header has 2 cells"),
        ("image,label\nimages/1.jpg,\"a\nimages/2.jpg,b\n", "a.csv:2: a quotation mark"),
        ("image,label,split\nimages/1.jpg,a,1\n", "a.csv:2: \"1\" is not a split"),
        ("image,label\n3.jpg,a\n", "a.csv:2: 3.jpg could be a/3.jpg or b/3.jpg"),
        ("image,label\n1.jpg,a\n1.jpg,b\n", "a.csv:3: images/1.jpg has another label at a.csv:2"),
        (&format!("{boxed}1;2;1.234;9"), "a.csv:2: 1.234 could be a decimal"),
        (&format!("{boxed}1;2;;9"), "a.csv:2: fill in all four"),
    ];
    for (text, expected) in cases {
        let message = listing(text).unwrap_err().to_string();
        assert!(message.starts_with(expected), "{text:?} gave {message}");
    }
}

#[test]
fn three_decimals_are_read_once_the_file_shows_its_decimal_mark() {
    let text = "image;label;x1;y1;x2;y2\nimages/1.jpg;a;1,250;2;30,5;40";
    assert_eq!(rows(text), ["images/1.jpg|a|train|[1, 2, 31, 40]"]);
}

#[test]
fn the_largest_of_several_objects_counts_in_either_order() {
    let (small, large) = ("images/1.jpg,a,0,0,5,5\n", "images/1.jpg,b,0,0,9,9\n");
    for (first, second) in [(small, large), (large, small)] {
        let text = format!("image,label,x1,y1,x2,y2\n{first}{second}");
        assert_eq!(rows(&text), ["images/1.jpg|b|train|[0, 0, 9, 9]"]);
    }
}

#[test]
fn a_width_and_a_height_beside_two_corners_are_the_pictures_unless_they_are_the_boxs() {
    let stated = |size: &str| {
        listing(&format!("image,x1,y1,x2,y2,width,height\n1.jpg,10,20,40,60,{size}"))
            .unwrap()
            .entries[0]
            .stated
    };
    assert_eq!(
        [stated("640,480"), stated("30,40"), stated("0,0")],
        [Some(Size::new(640, 480)), None, None]
    );
}
