//! Which devices there are, and which one each thread has made current.

use crate::card::CARD;
use crate::contexts;
use crate::export::{INVALID_DEVICE, SUCCESS, Status};
use std::cell::Cell;

thread_local! {
    static CURRENT: Cell<i32> = const { Cell::new(0) };
    /// The devices that `pop` returns to, a byte for each, with the latest lowest. It is no list, because frees push a
    /// context even after a thread's destructors have run.
    static PUSHED: Cell<u128> = const { Cell::new(0) };
}

/// The cards are all alike, so `CUDA_VISIBLE_DEVICES` only decides how many there are.
///
/// A program that was written for a larger machine may name cards that this one lacks. It gets those that there are.
pub(crate) fn visible_count() -> i32 {
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => {
            let named = list.split(',').take_while(|entry| !entry.is_empty() && !entry.starts_with('-'));
            CARD.count.min(named.count() as i32)
        }
        Err(_) => CARD.count,
    }
}

pub(crate) fn current() -> i32 {
    CURRENT.get()
}

/// Whether a program may use this ordinal. Only a strict card refuses one that `CUDA_VISIBLE_DEVICES` hides.
pub(crate) fn exists(device: i32) -> bool {
    let count = if CARD.is_strict { contexts::start_driver() } else { CARD.count };
    (0..count).contains(&device)
}

pub(crate) fn make_current(device: i32) -> Status {
    if !exists(device) {
        return INVALID_DEVICE;
    }
    CURRENT.set(device);
    SUCCESS
}

pub(crate) fn push(device: i32) -> Status {
    let earlier = current();
    let status = make_current(device);
    if status == SUCCESS {
        PUSHED.set(PUSHED.get() << u8::BITS | u128::from(earlier as u8));
    }
    status
}

/// Undoes the latest `push`, and returns the device that was current.
pub(crate) fn pop() -> i32 {
    let pushed = PUSHED.replace(PUSHED.get() >> u8::BITS);
    CURRENT.replace((pushed as u8).into())
}

pub(crate) fn uuid(device: i32) -> [u8; 16] {
    (u128::from(device.unsigned_abs()) + 1).to_be_bytes()
}

pub(crate) fn pci_bus_id(device: i32) -> String {
    format!("0000:{device:02x}:00.0")
}
