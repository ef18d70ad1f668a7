//! `highwater._core`, the compiled part of the Python package. It hands the facade's answers over as JSON text.
//!
//! `highwater/_core.pyi` declares what is here, and the package's Python files give it a public form.

mod arguments;
mod opening;
mod recordings;
mod region;
mod table;
mod work;

#[pyo3::pymodule(name = "_core")]
mod extension {
    #[pymodule_export]
    use crate::opening::open;
    #[pymodule_export]
    use crate::recordings::{Recordings, predict};
    #[pymodule_export]
    use crate::region::read_region;
    #[pymodule_export]
    use crate::table::Table;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
