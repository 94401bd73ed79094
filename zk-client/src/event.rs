//! What a watch reports.

use zk_proto::EventKind;

use crate::Error;

/// A change of a watched node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// To which node.
    pub path: String,
}

/// An item of a [`WatchStream`](crate::WatchStream).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A change.
    Event(Event),
    /// Changes may have been missed, as the connection was down or the consumer fell behind.
    /// The watch is in place again: read afresh what you keep.
    Gap,
    /// The watch is over for this reason. It is the last item.
    Ended(Error),
}
