//! A command with a placeholder, such as `{batch}`, that each trial fills in.

use std::ffi::OsString;

pub(crate) struct CommandTemplate {
    words: Vec<OsString>,
    /// The placeholder with its braces.
    placeholder: String,
}

impl CommandTemplate {
    pub(crate) fn new(words: Vec<OsString>, name: &str) -> Self {
        Self { words, placeholder: format!("{{{name}}}") }
    }

    pub(crate) fn has_placeholder(&self) -> bool {
        self.words.iter().filter_map(|word| word.to_str()).any(|word| word.contains(&self.placeholder))
    }

    pub(crate) fn fill(&self, value: Option<u64>) -> Vec<OsString> {
        let fill_word = |word: &OsString| match (word.to_str(), value) {
            (Some(text), Some(value)) => text.replace(&self.placeholder, &value.to_string()).into(),
            _ => word.clone(),
        };
        self.words.iter().map(fill_word).collect()
    }
}
