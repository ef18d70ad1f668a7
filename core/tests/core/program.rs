//! Writes the snapshot of a made-up program, whose stacks are lists of `file:line:function`, outermost first.

use crate::pickles::{MIB, entry, snapshot};
use serde_json::{Value, json};

pub(crate) const FORWARD: &str = "train.py:20:<module> net.py:8:forward block.py:5:forward";
pub(crate) const BACKWARD: &str = "??:0:torch::autograd::Engine::thread_main";
pub(crate) const OPTIMIZER: &str = "train.py:23:<module> torch/optim/adam.py:90:step";

#[derive(Default)]
pub(crate) struct Program {
    pub(crate) trace: Vec<Value>,
    /// Blocks are never placed twice, so any offset gives the same program.
    pub(crate) next_address: u64,
}

pub(crate) type Block = (u64, u64);

impl Program {
    fn frames(stack: &str) -> Vec<Value> {
        let frame = |text: &str| {
            let [file, line, name] = text.splitn(3, ':').collect::<Vec<_>>()[..] else { panic!("{text}") };
            json!({"filename": file, "line": line.parse::<u32>().unwrap(), "name": name})
        };
        stack.split_whitespace().rev().map(frame).collect()
    }

    pub(crate) fn allocate(&mut self, stack: &str, bytes: u64) -> Block {
        let address = self.next_address;
        self.next_address += bytes.next_multiple_of(512);
        self.trace.push(entry("alloc", address, bytes));
        self.trace.last_mut().unwrap()["frames"] = Self::frames(stack).into();
        (address, bytes)
    }

    pub(crate) fn keep(&mut self, count: u64, stack: &str, bytes: u64) {
        for _ in 0..count {
            self.allocate(stack, bytes);
        }
    }

    pub(crate) fn free(&mut self, (address, bytes): Block) {
        self.trace.push(entry("free_completed", address, bytes));
    }

    pub(crate) fn pass_through(&mut self, stack: &str, bytes: u64) {
        let block = self.allocate(stack, bytes);
        self.free(block);
    }

    pub(crate) fn fail(&mut self, bytes: u64, device_free: u64) {
        self.trace.push(json!({"action": "oom", "size": bytes, "device_free": device_free}));
    }

    /// Four layers, each with 3 MiB of weights, twice that of optimizer state, and `activation` bytes.
    pub(crate) fn train(
        steps: u64,
        activation: u64,
        backward: &str,
        mut after_step: impl FnMut(&mut Self, u64),
    ) -> Self {
        let mut program = Self::default();
        program.keep(4, "train.py:5:<module> net.py:3:__init__", 3 * MIB);
        for step in 0..steps {
            let mut kept = Vec::new();
            for _ in 0..4 {
                program.pass_through(&FORWARD.replace(":5:", ":4:"), activation / 2);
                kept.push(program.allocate(FORWARD, activation));
            }
            let mut flowing = program.allocate("train.py:22:<module> torch/_tensor.py:600:backward", 4);
            let mut gradients = Vec::new();
            while let Some(activation) = kept.pop() {
                let below = program.allocate(backward, activation.1 / 4);
                gradients.push(program.allocate(backward, 3 * MIB));
                program.free(std::mem::replace(&mut flowing, below));
                program.free(activation);
            }
            program.free(flowing);
            program.keep(if step == 0 { 8 } else { 0 }, OPTIMIZER, 3 * MIB);
            program.pass_through(&OPTIMIZER.replace(":90:", ":95:"), 3 * MIB);
            gradients.into_iter().for_each(|gradient| program.free(gradient));
            after_step(&mut program, step);
        }
        program
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        snapshot(&[], &self.trace)
    }
}
