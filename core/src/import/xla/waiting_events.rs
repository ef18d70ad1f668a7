//! A plane's events come before the names that give them meaning, so they have to wait until those have been read.

use super::event_queue::EventQueue;
use super::fields;
use crate::import::Cause;
use crate::import::protobuf::{Fields, Wire};

/// Encoded events, which are popped in the order in which they were pushed.
pub(super) enum WaitingEvents<'a, 'source> {
    Queued(EventQueue),
    /// The events stay in the file, and a second reader follows the first.
    InFile(Follower<'a, 'source>),
}

impl<'a, 'source> WaitingEvents<'a, 'source> {
    /// `wire` must be at the start of the file.
    pub(super) fn in_file(wire: Wire<'a, 'source>) -> Self {
        Self::InFile(Follower { wire, within: Message::Space })
    }

    #[inline(always)]
    pub(super) fn push(&mut self, event: &[u8]) {
        if let Self::Queued(queue) = self {
            queue.push(event);
        }
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Result<&[u8], Cause> {
        match self {
            Self::Queued(queue) => Ok(queue.pop()),
            Self::InFile(follower) => follower.next_event(),
        }
    }
}

pub(super) struct Follower<'a, 'source> {
    wire: Wire<'a, 'source>,
    within: Message,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Message {
    Space,
    Plane,
    Line,
}

impl Follower<'_, '_> {
    #[inline(always)]
    fn next_event(&mut self) -> Result<&[u8], Cause> {
        if self.within == Message::Line
            && let Some(length) = self.wire.peek_short_field(fields::line::EVENTS)
        {
            return self.wire.take_short_field(length);
        }
        self.search_for_event()
    }

    fn search_for_event(&mut self) -> Result<&[u8], Cause> {
        loop {
            match (self.within, self.wire.next()?) {
                (Message::Space, Some(fields::space::PLANES)) => self.enter(Message::Plane)?,
                (Message::Plane, Some(fields::plane::LINES)) => self.enter(Message::Line)?,
                (Message::Line, Some(fields::line::EVENTS)) => return self.wire.payload(),
                (_, Some(_)) => self.wire.skip()?,
                (Message::Line, None) => self.within = Message::Plane,
                (Message::Plane, None) => self.within = Message::Space,
                (Message::Space, None) => return Err(Cause::malformed("the file changed while it was being read")),
            }
        }
    }

    fn enter(&mut self, message: Message) -> Result<(), Cause> {
        self.within = message;
        self.wire.enter()
    }
}
