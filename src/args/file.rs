//! `--config`: flags from a TOML file, which go through the same checks as those that are typed.

use std::{ffi::OsString, fs, path::PathBuf};

use clap::{ArgMatches, Command, CommandFactory, Parser, error::ErrorKind, parser::ValueSource};
use toml::{Table, Value};

use super::Cli;

pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Cli, clap::Error> {
    let (words, mut grammar) = (Vec::from_iter(words), Cli::command().ignore_errors(true));
    grammar.build();
    // Leniently, since the file may have flags that are required.
    if let Ok(typed) = grammar.try_get_matches_from_mut(&words)
        && let Some((command, typed)) = typed.subcommand()
        && let Ok(Some(path)) = typed.try_get_one::<PathBuf>("config")
    {
        let text = fs::read_to_string(path).map_err(|cause| cause.to_string());
        let flags = text.and_then(|text| flags(&text, &grammar, command, typed));
        let refuse = |cause| format!("cannot use {}: {cause}\n", path.display());
        let flags = flags.map_err(|cause| clap::Error::raw(ErrorKind::Io, refuse(cause)))?;
        let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
        let with = |flags: &[OsString]| [&words[..end], flags, &words[end..]].concat();
        let fits = |flag: &OsString| {
            let error = Cli::try_parse_from(with(std::slice::from_ref(flag))).err();
            error.is_none_or(|error| error.kind() != ErrorKind::ArgumentConflict)
        };
        let flags = Vec::from_iter(flags.into_iter().map(OsString::from).filter(fits));
        return Cli::try_parse_from(with(&flags)).inspect_err(|error| {
            if error.use_stderr() {
                eprintln!("{} adds the flags {flags:?}.", path.display());
            }
        });
    }
    Cli::try_parse_from(words)
}

/// A key at the top is for every command that has the flag, and one in a table for the command of
/// that name. The whole file is checked, whichever command reads it.
fn flags(
    text: &str,
    grammar: &Command,
    name: &str,
    typed: &ArgMatches,
) -> Result<Vec<String>, String> {
    let file: Table = text.parse().map_err(|cause: toml::de::Error| cause.to_string())?;
    let has = |command: &Command, flag: &str| {
        flag != "config" && command.get_arguments().any(|known| known.get_long() == Some(flag))
    };
    let (mut shared, mut own) = (Table::new(), Table::new());
    for (key, value) in plain(file)? {
        let Value::Table(table) = value else {
            if !grammar.get_subcommands().any(|command| has(command, &key)) {
                return Err(format!("no command takes --{key}"));
            }
            shared.insert(key, value);
            continue;
        };
        let command = grammar.find_subcommand(&key).ok_or(format!("[{key}] is not a command"))?;
        let table = plain(table)?;
        if let Some(flag) = table.keys().find(|flag| !has(command, flag)) {
            return Err(format!("{key} takes no --{flag}"));
        }
        own.extend(table.into_iter().filter(|_| key == name));
    }
    shared.extend(own);
    let mut flags = Vec::new();
    for known in grammar.find_subcommand(name).into_iter().flat_map(Command::get_arguments) {
        let is_typed =
            typed.value_source(known.get_id().as_str()) == Some(ValueSource::CommandLine);
        match known.get_long().and_then(|flag| shared.get_key_value(flag)).filter(|_| !is_typed) {
            None | Some((_, Value::Boolean(false))) => {}
            Some((flag, Value::Boolean(true))) => flags.push(format!("--{flag}")),
            Some((flag, value)) => flags.push(format!("--{flag}={}", word(value))),
        }
    }
    Ok(flags)
}

/// With its keys as flags are spelt.
fn plain(table: Table) -> Result<Table, String> {
    let mut plain = Table::new();
    for (key, value) in table {
        if plain.insert(key.to_lowercase().replace('_', "-"), value).is_some() {
            return Err(format!("{key} is there twice, in two spellings"));
        }
    }
    Ok(plain)
}

fn word(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(values) => Vec::from_iter(values.iter().map(word)).join(","),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::args::Command::{Label, Train, TrainSvm};

    fn with(file: &str, words: &str) -> Result<Cli, String> {
        let path = tempfile::NamedTempFile::new().unwrap();
        fs::write(&path, file).unwrap();
        let words = format!("fieldmark --config {} {words}", path.path().display());
        parse(words.split(' ').map(OsString::from)).map_err(|error| error.to_string())
    }

    const FILE: &str = "\u{feff}store = 'a b'\r\nEpochs = 3\nseed = 4\nfeatures = ['hsv', 'hog']\n\
        detach = false\n[train]\nname = 'first'\nseed = 5\nsync_every = 8\nlr = 1e-3\ndetach = true";

    #[test]
    fn what_is_typed_beats_a_commands_table_which_beats_the_top() {
        let cli = with(FILE, "train cars --lr 0.5").unwrap();
        let Train(train) = cli.command else { panic!("it is train") };
        let network = train.classifier.network;
        assert_eq!((&cli.store[..], train.name.as_str(), train.run.detach), ("a b", "first", true));
        assert_eq!((network.epochs, network.sync_every), (Some(3), Some(8)));
        assert_eq!((network.seed, network.lr), (5, Some(0.5)));

        let cli = with(FILE, "--store typed train-svm --name x -- cars").unwrap();
        let TrainSvm(svm) = cli.command else { panic!("it is train-svm") };
        assert_eq!((&cli.store[..], svm.seed, svm.features.len()), ("typed", 4, 2));
        assert!(!svm.run.detach);
    }

    #[test]
    fn a_key_gives_way_to_a_typed_flag_that_it_conflicts_with() {
        let cli = with("detach = true", "label cars --detector a --name b --out c").unwrap();
        assert!(matches!(cli.command, Label(label) if !label.run.detach));
    }

    #[test]
    fn a_mistake_in_the_file_is_named() {
        for (file, message) in [
            ("epoch = 3", "no command takes --epoch"),
            ("[trian]", "[trian] is not a command"),
            ("[pack]\nepochs = 3", "pack takes no --epochs"),
            ("epochs = 'many'", "invalid value 'many' for '--epochs"),
            ("sync-every = 2\nsync_every = 3", "twice"),
            ("epochs: 3", "line 1"),
        ] {
            let error = with(file, "train cars --name x").err().unwrap();
            assert!(error.contains(message), "{error}");
        }
    }
}
