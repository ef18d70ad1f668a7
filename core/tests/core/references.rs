use highwater_core::alloc::DeviceError;
use highwater_core::references::{DeferredRelease, Fence, TensorReference, UniqueReferences};
use std::cell::Cell;
use std::rc::Rc;
use wasm_bindgen_test::wasm_bindgen_test;

/// A buffer, and where in it the view starts.
#[derive(Clone)]
struct View(Option<Rc<u8>>, usize);

impl TensorReference for View {
    fn buffer_key(&self) -> Option<u64> {
        self.0.as_ref().map(|buffer| Rc::as_ptr(buffer) as u64)
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn each_buffer_is_referenced_once_on_either_side_of_the_inline_limit() {
    for count in [0, 1, 3, 4, 5, 6, 100] {
        let buffers: Vec<_> = (0..count).map(Rc::new).collect();
        let mut references = UniqueReferences::default();
        for (newest, buffer) in buffers.iter().enumerate() {
            references.add(&View(Some(buffer.clone()), 0));
            references.add(&View(None, 0));
            buffers[..=newest].iter().for_each(|earlier| references.add(&View(Some(earlier.clone()), 7)));
        }
        assert!(buffers.iter().all(|buffer| Rc::strong_count(buffer) == 2));

        let frozen = references.freeze();
        let kept: Vec<_> = frozen.iter().map(|View(buffer, start)| (**buffer.as_ref().unwrap(), *start)).collect();
        assert_eq!(kept, Vec::from_iter((0..count).map(|buffer| (buffer, 0))));
        drop(frozen);
        assert!(buffers.iter().all(|buffer| Rc::strong_count(buffer) == 1));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_set_that_is_never_frozen_leaks_nothing() {
    let (buffers, mut references) = (Vec::from_iter((0..9).map(Rc::new)), UniqueReferences::default());
    buffers.iter().for_each(|buffer| references.add(&View(Some(buffer.clone()), 0)));
    drop(references);
    assert!(buffers.iter().all(|buffer| Rc::strong_count(buffer) == 1));
}

/// A stream that moves only when it is told to, or waited for.
struct Point<'a> {
    position: u32,
    reached: &'a Cell<u32>,
}

impl Fence for Point<'_> {
    fn has_passed(&self) -> Result<bool, DeviceError> {
        Ok(self.reached.get() >= self.position)
    }

    fn wait(&self) -> Result<(), DeviceError> {
        self.reached.set(self.reached.get().max(self.position));
        Ok(())
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn references_are_held_until_the_stream_has_passed_them() {
    let (reached, buffers) = (&Cell::new(0), [(); 6].map(Rc::new));
    let held = || Vec::from_iter((1..6).filter(|at| Rc::strong_count(&buffers[*at]) > 1));
    let mut queue = DeferredRelease::new(100);
    let mut hold = |position: u32, bytes| {
        queue.hold(Point { position, reached }, buffers[position as usize].clone(), bytes).unwrap()
    };

    hold(1, 40);
    hold(2, 40);
    assert_eq!((held(), reached.get()), (vec![1, 2], 0));
    reached.set(1);
    hold(3, 60);
    assert_eq!((held(), reached.get()), (vec![2, 3], 1));
    // Past the limit it waits for as little as it can, and never for the newest.
    hold(4, 1);
    assert_eq!((held(), reached.get()), (vec![3, 4], 2));
    hold(5, 1000);
    assert_eq!((held(), reached.get(), queue.waiting_bytes()), (vec![5], 4, 1000));
    drop(queue);
    assert_eq!((held(), reached.get()), (vec![], 5));
}
