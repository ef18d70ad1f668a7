//! Reads arguments with the parsers of the command's flags. Python hands each over as text.

use crate::work::exception;
use anyhow::anyhow;
use pyo3::PyResult;
use std::fmt::Display;

/// `name` is the argument's name in Python.
pub(crate) fn parse<T, E: Display>(name: &str, text: &str, parser: impl Fn(&str) -> Result<T, E>) -> PyResult<T> {
    parser(text).map_err(|reason| exception(anyhow!("invalid value '{text}' for {name}: {reason}")))
}

pub(crate) fn parse_optional<T, E: Display>(
    name: &str,
    text: Option<&str>,
    parser: impl Fn(&str) -> Result<T, E>,
) -> PyResult<Option<T>> {
    text.map(|text| parse(name, text, parser)).transpose()
}

/// A parser of whole numbers from `least` up.
pub(crate) fn number_from(least: u32) -> impl Fn(&str) -> Result<u32, String> {
    move |text| match text.parse() {
        Ok(number) if number >= least => Ok(number),
        _ => Err(format!("write a whole number from {least} to {}", u32::MAX)),
    }
}
