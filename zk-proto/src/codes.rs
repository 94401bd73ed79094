//! The protocol's numbers.

use std::fmt;

use bytes::BytesMut;

use crate::{DecodeError, Record};

/// Request ids with a fixed meaning. Ordinary ones are positive.
pub mod xid {
    /// A watch event.
    pub const EVENT: i32 = -1;
    /// A ping.
    pub const PING: i32 = -2;
    /// An auth request.
    pub const AUTH: i32 = -4;
    /// A request that restores watches.
    pub const SET_WATCHES: i32 = -8;
}

macro_rules! wire_enum {
    (
        $(#[$meta:meta])*
        $name:ident, $field:literal { $($(#[$doc:meta])* $variant:ident = $value:literal,)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(i32)]
        pub enum $name {
            $($(#[$doc])* $variant = $value,)*
        }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The variant with this number, if there is one.
            #[inline]
            pub const fn from_wire(value: i32) -> Option<Self> {
                match value {
                    $($value => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The number on the wire.
            #[inline]
            pub const fn to_wire(self) -> i32 {
                self as i32
            }
        }

        impl Record for $name {
            #[inline]
            fn encode(&self, out: &mut BytesMut) {
                self.to_wire().encode(out);
            }

            #[inline]
            fn decode(input: &mut &[u8]) -> Result<Self, DecodeError> {
                let value = i32::decode(input)?;
                Self::from_wire(value).ok_or(DecodeError::Invalid { field: $field, value })
            }
        }
    };
}

wire_enum! {
    /// What a request or transaction does.
    OpCode, "opcode" {
        /// Creates a node.
        Create = 1,
        /// Deletes a node.
        Delete = 2,
        /// Reads a node's Stat.
        Exists = 3,
        /// Reads a node's data.
        GetData = 4,
        /// Writes a node's data.
        SetData = 5,
        /// Reads a node's ACL.
        GetAcl = 6,
        /// Writes a node's ACL.
        SetAcl = 7,
        /// Lists a node's children.
        GetChildren = 8,
        /// Lets the server catch up with its leader.
        Sync = 9,
        /// Keeps the session alive.
        Ping = 11,
        /// Lists a node's children, with its Stat.
        GetChildren2 = 12,
        /// Compares a node's version, inside a multi.
        Check = 13,
        /// Several writes, all or none.
        Multi = 14,
        /// Creates a node and returns its Stat.
        Create2 = 15,
        /// Changes the ensemble's members.
        Reconfig = 16,
        /// Asks whether a watch is set.
        CheckWatches = 17,
        /// Removes watches.
        RemoveWatches = 18,
        /// Creates a container.
        CreateContainer = 19,
        /// The server reaps a container or TTL node.
        DeleteContainer = 20,
        /// Creates a node with a time to live.
        CreateTtl = 21,
        /// Several reads at one point in the history.
        MultiRead = 22,
        /// Adds an identity to the connection.
        Auth = 100,
        /// Restores one-shot watches.
        SetWatches = 101,
        /// One step of a SASL exchange.
        Sasl = 102,
        /// Lists the session's ephemeral nodes.
        GetEphemerals = 103,
        /// Counts a node's descendants.
        GetAllChildrenNumber = 104,
        /// Restores watches of every kind.
        SetWatches2 = 105,
        /// Sets a persistent watch.
        AddWatch = 106,
        /// Lists the connection's identities.
        WhoAmI = 107,
        /// A session begins; in the log only.
        CreateSession = -10,
        /// Ends the session.
        CloseSession = -11,
        /// A failed operation; in the log and in a multi's results.
        Error = -1,
    }
}

impl OpCode {
    /// Whether a request of this kind becomes a transaction.
    pub const fn is_write(self) -> bool {
        use OpCode::*;
        matches!(
            self,
            Create
                | Create2
                | CreateContainer
                | CreateTtl
                | Delete
                | SetData
                | SetAcl
                | Multi
                | Reconfig
                | CloseSession
        )
    }
}

/// Declares an enum with one variant per opcode, each with at most one record as its body.
macro_rules! by_opcode {
    (
        $(#[$meta:meta])*
        pub enum $name:ident {
            $($(#[$variant_meta:meta])* $variant:ident $(($body:ident: $type:ty))?),* $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_meta])* $variant $(($type))?),*
        }

        impl $name {
            /// The opcode that announces this body.
            #[inline]
            pub fn opcode(&self) -> $crate::OpCode {
                match self {
                    $(Self::$variant { .. } => $crate::OpCode::$variant),*
                }
            }

            /// Appends the body alone, without the opcode.
            #[inline]
            pub fn encode(&self, out: &mut ::bytes::BytesMut) {
                match self {
                    $(Self::$variant $(($body))? => { $($crate::Record::encode($body, out);)? })*
                }
            }

            /// Reads the body that belongs to `opcode`.
            #[inline]
            pub fn decode(opcode: i32, input: &mut &[u8]) -> Result<Self, $crate::DecodeError> {
                match $crate::OpCode::from_wire(opcode) {
                    $(Some($crate::OpCode::$variant) => {
                        Ok(Self::$variant $((<$type as $crate::Record>::decode(input)?))?)
                    })*
                    _ => Err($crate::DecodeError::UnknownOpCode(opcode)),
                }
            }
        }
    };
}
pub(crate) use by_opcode;

wire_enum! {
    /// What happened to a watched node.
    EventKind, "event type" {
        /// The node was created.
        Created = 1,
        /// The node was deleted.
        Deleted = 2,
        /// Its data was written.
        DataChanged = 3,
        /// A child was created or deleted.
        ChildrenChanged = 4,
    }
}

wire_enum! {
    /// Which watches to check or remove.
    WatchKind, "watch kind" {
        /// One-shot watches on the children.
        Children = 1,
        /// One-shot watches on the data or on existence.
        Data = 2,
        /// Watches of every kind.
        Any = 3,
        /// Persistent watches. From 3.9 on.
        Persistent = 4,
        /// Recursive watches. From 3.9 on.
        Recursive = 5,
    }
}

wire_enum! {
    /// How far a persistent watch reaches.
    AddWatchMode, "watch mode" {
        /// The node's data and its list of children.
        Persistent = 0,
        /// The node and all its descendants.
        Recursive = 1,
    }
}

macro_rules! error_codes {
    ($($variant:ident = $value:literal, $text:literal;)*) => {
        /// The result code of a reply.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorCode {
            $(#[doc = concat!(stringify!($value), ": ", $text, ".")] $variant,)*
            /// A code that this crate does not know.
            Unknown(i32),
        }

        impl ErrorCode {
            /// Every known code.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The code with this number.
            #[inline]
            pub const fn from_wire(value: i32) -> Self {
                match value {
                    $($value => Self::$variant,)*
                    other => Self::Unknown(other),
                }
            }

            /// The number on the wire.
            #[inline]
            pub const fn to_wire(self) -> i32 {
                match self {
                    $(Self::$variant => $value,)*
                    Self::Unknown(value) => value,
                }
            }
        }

        impl fmt::Display for ErrorCode {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant => f.write_str($text),)*
                    Self::Unknown(value) => write!(f, "unknown error code {value}"),
                }
            }
        }
    };
}

error_codes! {
    Ok = 0, "no error";
    SystemError = -1, "system error";
    RuntimeInconsistency = -2, "not tried, as an earlier operation failed";
    DataInconsistency = -3, "data inconsistency";
    ConnectionLoss = -4, "connection lost";
    Marshalling = -5, "malformed request";
    Unimplemented = -6, "not implemented or not enabled";
    OperationTimeout = -7, "operation timed out";
    BadArguments = -8, "bad arguments";
    UnknownSession = -12, "unknown session";
    NewConfigNoQuorum = -13, "no quorum of the new members is connected";
    ReconfigInProgress = -14, "another reconfig is in progress";
    ApiError = -100, "API error";
    NoNode = -101, "no such node";
    NoAuth = -102, "permission denied";
    BadVersion = -103, "version mismatch";
    NoChildrenForEphemerals = -108, "ephemeral nodes have no children";
    NodeExists = -110, "node exists";
    NotEmpty = -111, "node has children";
    SessionExpired = -112, "session expired";
    InvalidCallback = -113, "invalid callback";
    InvalidAcl = -114, "invalid ACL";
    AuthFailed = -115, "authentication failed";
    SessionMoved = -118, "session moved to another server";
    NotReadOnly = -119, "the server is read-only";
    EphemeralOnLocalSession = -120, "a local session cannot own ephemeral nodes";
    NoWatcher = -121, "no such watch";
    RequestTimeout = -122, "request timed out";
    ReconfigDisabled = -123, "reconfig is disabled";
    SessionClosedRequireSasl = -124, "the server requires authentication";
    QuotaExceeded = -125, "quota exceeded";
    Throttled = -127, "throttled";
}

impl std::error::Error for ErrorCode {}

impl Record for ErrorCode {
    #[inline]
    fn encode(&self, out: &mut BytesMut) {
        self.to_wire().encode(out);
    }

    #[inline]
    fn decode(input: &mut &[u8]) -> Result<Self, DecodeError> {
        i32::decode(input).map(Self::from_wire)
    }
}
