//! The signals that end a server or pass on to a command.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(super) use unix::{Signals, that_ended};
#[cfg(windows)]
pub(super) use windows::{Signals, that_ended};
