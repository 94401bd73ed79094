//! What a server sends after the handshake.

use bytes::{Bytes, BytesMut};

use crate::codes::by_opcode;
pub use crate::multi::OpResults;
use crate::{Acl, ErrorCode, EventKind, Record, Secret, Stat, Zxid, frame, record, xid};

record! {
    /// What precedes a reply's body.
    pub struct ReplyHeader {
        /// The request's id, or one of [`xid`].
        pub xid: i32,
        /// The last transaction that the server has applied.
        pub zxid: Zxid,
        /// A body follows only if this is [`ErrorCode::Ok`].
        pub code: ErrorCode,
    }

    /// The body of a watch event.
    pub struct WatcherEvent {
        /// What happened.
        pub kind: EventKind,
        /// Always [`WatcherEvent::CONNECTED`].
        pub state: i32,
        /// The node.
        pub path: String,
    }

    /// A new node.
    pub struct Created {
        /// Its path, with any sequence number.
        pub path: String,
        /// The node's metadata.
        pub stat: Stat,
    }

    /// A node's data.
    pub struct Data {
        /// The data. Null is not the same as empty.
        pub data: Option<Bytes>,
        /// The node's metadata.
        pub stat: Stat,
    }

    /// A node's ACL.
    pub struct Acls {
        /// Who may do what.
        pub acl: Vec<Acl>,
        /// The node's metadata.
        pub stat: Stat,
    }

    /// A node's children.
    pub struct Children {
        /// Their names, in no order.
        pub names: Vec<String>,
        /// The node's metadata.
        pub stat: Stat,
    }

    /// One identity of a connection.
    pub struct ClientInfo {
        /// The scheme, such as `digest`.
        pub scheme: String,
        /// The user or address.
        pub user: String,
    }
}

by_opcode! {
    /// A successful reply's body, by the opcode of its request.
    pub enum Response {
        /// Creates a node.
        Create(body: String),
        /// Deletes a node.
        Delete,
        /// Reads a node's Stat.
        Exists(body: Stat),
        /// Reads a node's data.
        GetData(body: Data),
        /// Writes a node's data.
        SetData(body: Stat),
        /// Reads a node's ACL.
        GetAcl(body: Acls),
        /// Writes a node's ACL.
        SetAcl(body: Stat),
        /// Lists a node's children.
        GetChildren(body: Vec<String>),
        /// Lets the server catch up with its leader.
        Sync(body: Option<String>),
        /// Keeps the session alive.
        Ping,
        /// Lists a node's children, with its Stat.
        GetChildren2(body: Children),
        /// Compares a node's version, inside a multi.
        Check,
        /// Several writes, all or none.
        Multi(body: OpResults),
        /// Creates a node and returns its Stat.
        Create2(body: Created),
        /// Changes the ensemble's members.
        Reconfig(body: Data),
        /// Asks whether a watch is set.
        CheckWatches,
        /// Removes watches.
        RemoveWatches,
        /// Creates a container.
        CreateContainer(body: Created),
        /// Creates a node with a time to live.
        CreateTtl(body: Created),
        /// Several reads at one point in the history.
        MultiRead(body: OpResults),
        /// Adds an identity to the connection.
        Auth,
        /// Restores one-shot watches.
        SetWatches,
        /// One step of a SASL exchange.
        Sasl(body: Option<Secret>),
        /// Lists the session's ephemeral nodes.
        GetEphemerals(body: Vec<String>),
        /// Counts a node's descendants.
        GetAllChildrenNumber(body: i32),
        /// Restores watches of every kind.
        SetWatches2,
        /// Sets a persistent watch.
        AddWatch(body: ErrorCode),
        /// Lists the connection's identities.
        WhoAmI(body: Vec<ClientInfo>),
        /// Ends the session.
        CloseSession,
    }
}

impl ReplyHeader {
    /// Appends the whole frame: length, this header and what `body` writes.
    #[inline]
    pub fn write_frame(&self, out: &mut BytesMut, body: impl FnOnce(&mut BytesMut)) {
        frame::write(out, |out| {
            self.encode(out);
            body(out);
        });
    }
}

/// Appends the whole frame of a reply, successful or not.
#[inline]
pub fn write_reply(xid: i32, zxid: Zxid, result: &Result<Response, ErrorCode>, out: &mut BytesMut) {
    let code = result.as_ref().err().copied().unwrap_or(ErrorCode::Ok);
    ReplyHeader { xid, zxid, code }.write_frame(out, |out| {
        if let Ok(response) = result {
            response.encode(out);
        }
    });
}

impl WatcherEvent {
    /// The only state that a server sends.
    pub const CONNECTED: i32 = 3;

    /// Appends the whole frame of this event, caused by transaction `zxid`.
    pub fn write_frame(&self, zxid: Zxid, out: &mut BytesMut) {
        ReplyHeader { xid: xid::EVENT, zxid, code: ErrorCode::Ok }
            .write_frame(out, |out| self.encode(out));
    }
}
