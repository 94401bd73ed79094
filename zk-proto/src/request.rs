//! What a client sends after the handshake.
//!
//! A field is an `Option` where a server tells null from a malformed request.

use bytes::{Bytes, BytesMut};

use crate::codes::by_opcode;
pub use crate::multi::{ReadOps, WriteOps};
use crate::{Acl, AddWatchMode, Record, Secret, WatchKind, Zxid, frame, record};

/// The version that matches every node.
pub const ANY_VERSION: i32 = -1;

record! {
    /// What precedes a request's body.
    pub struct RequestHeader {
        /// The id that the reply echoes.
        pub xid: i32,
        /// The number of an [`OpCode`](crate::OpCode), or one that is unknown.
        pub opcode: i32,
    }

    /// A node to create.
    pub struct Create {
        /// The node, or the prefix of a sequential one.
        pub path: String,
        /// The data. Null is not the same as empty.
        pub data: Option<Bytes>,
        /// Who may do what to it.
        pub acl: Option<Vec<Acl>>,
        /// See [`CreateMode::to_wire`](crate::CreateMode::to_wire).
        pub mode: i32,
    }

    /// A node to create, with a time to live.
    pub struct CreateTtl {
        /// The node.
        pub create: Create,
        /// How long it may stay childless and unwritten.
        pub ttl_ms: i64,
    }

    /// A node at a version, to delete or to check.
    pub struct Versioned {
        /// The node.
        pub path: String,
        /// The version it must have, or [`ANY_VERSION`].
        pub version: i32,
    }

    /// A node to read.
    pub struct Read {
        /// The node.
        pub path: String,
        /// Whether to leave a one-shot watch.
        pub watch: bool,
    }

    /// New data for a node.
    pub struct SetData {
        /// The node.
        pub path: Option<String>,
        /// The data. Null is not the same as empty.
        pub data: Option<Bytes>,
        /// The version it must have, or [`ANY_VERSION`].
        pub version: i32,
    }

    /// A new ACL for a node.
    pub struct SetAcl {
        /// The node.
        pub path: Option<String>,
        /// The whole new list.
        pub acl: Option<Vec<Acl>>,
        /// The ACL version it must have, or [`ANY_VERSION`].
        pub version: i32,
    }

    /// A change of members. The lists are separated by commas.
    pub struct Reconfig {
        /// Server lines to add or replace.
        pub joining: Option<String>,
        /// Server ids to remove.
        pub leaving: Option<String>,
        /// Server lines that replace all others.
        pub members: Option<String>,
        /// The version that the configuration must have, or -1 for any.
        pub config_version: i64,
    }

    /// The watches of one kind on a node.
    pub struct Watches {
        /// The node.
        pub path: String,
        /// Which of its watches.
        pub kind: WatchKind,
    }

    /// A persistent watch to set.
    pub struct AddWatch {
        /// The node.
        pub path: String,
        /// How far it reaches.
        pub mode: AddWatchMode,
    }

    /// A credential.
    pub struct Auth {
        /// Always 0.
        pub kind: i32,
        /// The scheme, such as `digest`.
        pub scheme: String,
        /// What proves the identity.
        pub credential: Secret,
    }

    /// The one-shot watches of an earlier connection.
    pub struct SetWatches {
        /// The last transaction that the client has seen.
        pub zxid: Zxid,
        /// Nodes whose data is watched.
        pub data: Vec<String>,
        /// Absent nodes whose creation is watched.
        pub exist: Vec<String>,
        /// Nodes whose children are watched.
        pub child: Vec<String>,
    }

    /// All the watches of an earlier connection.
    pub struct SetWatches2 {
        /// The one-shot watches.
        pub one_shot: SetWatches,
        /// Nodes with a persistent watch.
        pub persistent: Vec<String>,
        /// Nodes with a recursive watch.
        pub recursive: Vec<String>,
    }
}

by_opcode! {
    /// A request's body.
    pub enum Request {
        /// Creates a node.
        Create(body: Create),
        /// Deletes a node.
        Delete(body: Versioned),
        /// Reads a node's Stat.
        Exists(body: Read),
        /// Reads a node's data.
        GetData(body: Read),
        /// Writes a node's data.
        SetData(body: SetData),
        /// Reads a node's ACL.
        GetAcl(body: String),
        /// Writes a node's ACL.
        SetAcl(body: SetAcl),
        /// Lists a node's children.
        GetChildren(body: Read),
        /// Lets the server catch up with its leader.
        Sync(body: Option<String>),
        /// Keeps the session alive.
        Ping,
        /// Lists a node's children, with its Stat.
        GetChildren2(body: Read),
        /// Compares a node's version, inside a multi.
        Check(body: Versioned),
        /// Several writes, all or none.
        Multi(body: WriteOps),
        /// Creates a node and returns its Stat.
        Create2(body: Create),
        /// Changes the ensemble's members.
        Reconfig(body: Reconfig),
        /// Asks whether a watch is set.
        CheckWatches(body: Watches),
        /// Removes watches.
        RemoveWatches(body: Watches),
        /// Creates a container.
        CreateContainer(body: Create),
        /// Creates a node with a time to live.
        CreateTtl(body: CreateTtl),
        /// Several reads at one point in the history.
        MultiRead(body: ReadOps),
        /// Adds an identity to the connection.
        Auth(body: Auth),
        /// Restores one-shot watches.
        SetWatches(body: SetWatches),
        /// One step of a SASL exchange.
        Sasl(body: Option<Secret>),
        /// Lists the session's ephemeral nodes.
        GetEphemerals(body: Option<String>),
        /// Counts a node's descendants.
        GetAllChildrenNumber(body: String),
        /// Restores watches of every kind.
        SetWatches2(body: Box<SetWatches2>),
        /// Sets a persistent watch.
        AddWatch(body: AddWatch),
        /// Lists the connection's identities.
        WhoAmI,
        /// Ends the session.
        CloseSession,
    }
}

impl Request {
    /// Appends the whole frame: length, header and body.
    #[inline]
    pub fn write_frame(&self, xid: i32, out: &mut BytesMut) {
        frame::write(out, |out| {
            RequestHeader { xid, opcode: self.opcode().to_wire() }.encode(out);
            self.encode(out);
        });
    }

    /// The one path that the request names, if there is one.
    pub fn path(&self) -> Option<&str> {
        use Request::*;
        match self {
            Create(body) | Create2(body) | CreateContainer(body) => Some(&body.path),
            CreateTtl(body) => Some(&body.create.path),
            Delete(body) | Check(body) => Some(&body.path),
            Exists(body) | GetData(body) | GetChildren(body) | GetChildren2(body) => {
                Some(&body.path)
            }
            SetData(body) => body.path.as_deref(),
            SetAcl(body) => body.path.as_deref(),
            GetAcl(path) | GetAllChildrenNumber(path) => Some(path),
            Sync(path) | GetEphemerals(path) => path.as_deref(),
            CheckWatches(body) | RemoveWatches(body) => Some(&body.path),
            AddWatch(body) => Some(&body.path),
            Ping | Multi(_) | MultiRead(_) | Reconfig(_) | Auth(_) | SetWatches(_)
            | SetWatches2(_) | Sasl(_) | WhoAmI | CloseSession => None,
        }
    }
}
