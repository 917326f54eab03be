use super::*;

const CLEAN: &str = "image,label,split,x1,y1,x2,y2\n\
                     images/1.jpg,Škoda,train,1,2.5,30,40\n\
                     images/2.jpg,\"Audi, A4\",test,,,,\n";
const READ: [&str; 2] =
    ["images/1.jpg|Škoda|train|[1.0, 2.5, 30.0, 40.0]", "images/2.jpg|Audi, A4|test|"];

fn listing(text: &str) -> Result<Listing, Error> {
    let files = ["a/3.jpg", "b/3.jpg", "images/1.jpg", "images/2.jpg"].map(String::from).into();
    let folder = tempfile::tempdir().unwrap();
    list(&Source { root: folder.path().into(), files, unreachable: Vec::new() }, "a.csv", text)
}

fn rows(text: &str) -> Vec<String> {
    let show = |Entry { image, class, split, object }| {
        let object = object.map_or(String::new(), |given| format!("{:?}", given.corners));
        format!("{image}|{}|{split}|{object}", class.unwrap_or_default())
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
    let cases: [(&str, &str); 14] = [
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
        ("image,label\n1.jpg,a\n1.jpg,b\n", "a.csv:3: images/1.jpg has another label on line 2"),
        (&format!("{boxed}1;2;1.234;9"), "a.csv:2: 1.234 could be a decimal"),
        (&format!("{boxed}0,1;0,2;0,8;0,9"), "a.csv:2: this box is in fractions"),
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
    assert_eq!(rows(text), ["images/1.jpg|a|train|[1.25, 2.0, 30.5, 40.0]"]);
}

#[test]
fn the_largest_of_several_objects_counts_in_either_order() {
    let (small, large) = ("images/1.jpg,a,0,0,5,5\n", "images/1.jpg,b,0,0,9,9\n");
    for (first, second) in [(small, large), (large, small)] {
        let text = format!("image,label,x1,y1,x2,y2\n{first}{second}");
        assert_eq!(rows(&text), ["images/1.jpg|b|train|[0.0, 0.0, 9.0, 9.0]"]);
    }
}

#[test]
fn split_folders_count_where_no_column_gives_the_split() {
    let text = "image,label\ntest/9.jpg,a\ntrain/9.jpg,a\n";
    assert_eq!(rows(text), ["test/9.jpg|a|test|", "train/9.jpg|a|train|"]);
}

#[test]
fn unused_columns_guessed_paths_and_unlisted_pictures_are_noted() {
    assert_eq!(
        listing("image,label,fold\n1.jpg,a,1\n").unwrap().report.notes,
        [
            "a.csv:1: columns ignored: fold",
            "paths matched by their ending: 1.jpg as images/1.jpg",
            "left out because the annotations do not list them: a/3.jpg, b/3.jpg, images/2.jpg",
        ]
    );
}
