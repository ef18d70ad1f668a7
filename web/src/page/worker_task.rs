//! Work that needs a worker only until it has its answer.

use super::host::{Engine, host};
use leptos::prelude::*;
use leptos::task::spawn_local;
use std::sync::Arc;

pub(super) struct WorkerTask<T> {
    engine: StoredValue<Option<Engine>, LocalStorage>,
    /// It is `None` until the latest work is done, so that an old answer never stands under a new question.
    pub(super) result: RwSignal<Option<Result<Arc<T>, String>>>,
}

// Deriving these would ask the same of `T`.
impl<T> Clone for WorkerTask<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for WorkerTask<T> {}

impl<T: Send + Sync + 'static> WorkerTask<T> {
    /// The work is ended when the view that makes this goes away.
    pub(super) fn new() -> Self {
        let task = Self { engine: StoredValue::new_local(None), result: RwSignal::new(None) };
        on_cleanup(move || task.close_engine());
        task
    }

    /// Ends any earlier work.
    pub(super) fn start(self, work: impl AsyncFnOnce(&Engine) -> Result<T, String> + 'static) {
        self.cancel();
        let engine = host().engine();
        self.engine.set_value(Some(engine.clone()));
        spawn_local(async move {
            let result = work(&engine).await;
            if self.engine.try_get_value().flatten() == Some(engine) {
                self.close_engine();
                self.result.set(Some(result.map(Arc::new)));
            }
        });
    }

    pub(super) fn cancel(self) {
        self.close_engine();
        self.result.set(None);
    }

    fn close_engine(self) {
        if let Some(engine) = self.engine.try_update_value(Option::take).flatten() {
            engine.close();
        }
    }
}
