//! Finds, reads and writes files for the command and the Python package, so that the two take the same names and give
//! the same messages. This crate is internal to Highwater.

pub mod folders;
pub mod paths;
pub mod recordings;
pub mod whole_file;

use std::io::Read;
use std::path::Path;

/// How a front end follows the reading of files.
pub trait Observer: Sync {
    /// Tells the user of a file that was passed over.
    fn warn(&self, message: &str);

    /// Wraps a file that is about to be read, to show progress or to stop early. Unless `is_alone`, other files are
    /// read at the same time.
    fn watch_file(&self, path: &Path, reader: Box<dyn Read>, is_alone: bool) -> Box<dyn Read>;

    /// Returns a function that is called each time that one of `total` groups of files is done.
    fn count_groups(&self, _total: usize) -> Box<dyn Fn() + Sync> {
        Box::new(|| {})
    }
}

/// Escapes the characters with which a name could drive the terminal, or make text read backwards.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders_text {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}
