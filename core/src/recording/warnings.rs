//! Named, counted anomalies.

use serde::{Deserialize, Serialize};

/// Something missing or odd in a source that did not stop it from being read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Warning {
    /// A stable name for the kind of warning.
    pub code: String,
    /// What it means, in words, for its first occurrence.
    pub message: String,
    /// The device that it is about, if it is about one.
    pub device: Option<String>,
    /// How often it occurred.
    pub count: u64,
}

impl Warning {
    pub(crate) fn new(code: &str, message: String) -> Self {
        Self { code: code.to_owned(), message, device: None, count: 1 }
    }

    /// Whether it is about this device, or about the whole recording.
    pub fn applies_to(&self, device: Option<&str>) -> bool {
        self.device.is_none() || self.device.as_deref() == device
    }
}

impl std::fmt::Display for Warning {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)?;
        if self.count > 1 { write!(f, " ({} times)", crate::units::format_count(self.count)) } else { Ok(()) }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Warnings(Vec<Warning>);

impl FromIterator<Warning> for Warnings {
    fn from_iter<I: IntoIterator<Item = Warning>>(warnings: I) -> Self {
        Self(warnings.into_iter().collect())
    }
}

impl Warnings {
    pub(crate) fn extend(&mut self, others: &[Warning]) {
        self.0.extend_from_slice(others);
    }

    pub(crate) fn cut_short(&mut self) {
        self.add("cut-short", || "The file was cut short, as by a crash. It is shown as far as it goes.".into());
    }

    pub(crate) fn add(&mut self, code: &str, message: impl FnOnce() -> String) {
        self.add_about(None, code, message);
    }

    pub(crate) fn add_about(&mut self, device: Option<&str>, code: &str, message: impl FnOnce() -> String) {
        match self.0.iter_mut().find(|warning| warning.code == code && warning.device.as_deref() == device) {
            Some(warning) => warning.count += 1,
            None => self.0.push(Warning {
                code: code.to_owned(),
                message: message(),
                device: device.map(str::to_owned),
                count: 1,
            }),
        }
    }

    pub(crate) fn remove(&mut self, device: &str, codes: &[&str]) {
        self.0.retain(|warning| warning.device.as_deref() != Some(device) || !codes.contains(&&*warning.code));
    }

    pub(crate) fn as_slice(&self) -> &[Warning] {
        &self.0
    }
}
