//! Transactions, as the log holds them.

use bytes::{Bytes, BytesMut};

use crate::codes::by_opcode;
use crate::record::decode_buffer;
use crate::request::Versioned;
use crate::{
    Acl, DecodeError, ErrorCode, OpCode, Record, SessionId, Zxid, encode_list, frame, record,
};

record! {
    /// Where a transaction comes from.
    pub struct TxnHeader {
        /// The session that asked for it, if any.
        pub session: SessionId,
        /// The xid of that request.
        pub cxid: i32,
        /// Its place in the history.
        pub zxid: Zxid,
        /// The leader's clock, in milliseconds since 1970.
        pub time_ms: i64,
    }

    /// What every kind of create has.
    pub struct NewNode {
        /// The node, with any sequence number.
        pub path: String,
        /// The data. Null is not the same as empty.
        pub data: Option<Bytes>,
        /// Its ACL, with `auth` entries expanded.
        pub acl: Vec<Acl>,
    }

    /// A new container.
    pub struct CreateContainer {
        /// The node.
        pub node: NewNode,
        /// How many children its parent has now had; -1 for one more than before.
        pub parent_cversion: i32,
    }

    /// A new node with a time to live.
    pub struct CreateTtl {
        /// The node.
        pub node: NewNode,
        /// How many children its parent has now had; -1 for one more than before.
        pub parent_cversion: i32,
        /// How long it may stay childless and unwritten.
        pub ttl_ms: i64,
    }

    /// New data.
    pub struct SetData {
        /// The node.
        pub path: String,
        /// The data. Null is not the same as empty.
        pub data: Option<Bytes>,
        /// Its new version.
        pub version: i32,
    }

    /// A new ACL.
    pub struct SetAcl {
        /// The node.
        pub path: String,
        /// Its ACL, with `auth` entries expanded.
        pub acl: Vec<Acl>,
        /// Its new ACL version.
        pub aversion: i32,
    }
}

by_opcode! {
    /// What a transaction does.
    pub enum TxnBody {
        /// Begins a session with this timeout in milliseconds.
        CreateSession(body: i32),
        /// Ends the session, and deletes its ephemeral nodes.
        CloseSession(body: CloseSession),
        /// A write that failed.
        Error(body: ErrorCode),
        /// Creates a node.
        Create(body: Create),
        /// Creates a node; the client asked for its Stat.
        Create2(body: Create),
        /// Creates a container.
        CreateContainer(body: CreateContainer),
        /// Creates a node with a time to live.
        CreateTtl(body: CreateTtl),
        /// Deletes a node.
        Delete(body: String),
        /// The server reaps a container or TTL node.
        DeleteContainer(body: String),
        /// Writes a node's data.
        SetData(body: SetData),
        /// Changes the ensemble's members.
        Reconfig(body: SetData),
        /// Writes a node's ACL.
        SetAcl(body: SetAcl),
        /// A version that matched, plus one; inside a multi.
        Check(body: Versioned),
        /// Several writes, all or none.
        Multi(body: Multi),
    }
}

/// A change to the tree or its sessions.
///
/// Decoding stops before the tree digest that Apache appends from 3.6 on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Txn {
    /// Where it comes from.
    pub header: TxnHeader,
    /// What it does.
    pub body: TxnBody,
}

impl Record for Txn {
    #[inline]
    fn encode(&self, out: &mut BytesMut) {
        self.header.encode(out);
        self.body.opcode().encode(out);
        self.body.encode(out);
    }

    #[inline]
    fn decode(input: &mut &[u8]) -> Result<Self, DecodeError> {
        let header = TxnHeader::decode(input)?;
        Ok(Self { header, body: TxnBody::decode(i32::decode(input)?, input)? })
    }
}

/// A new persistent or ephemeral node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Create {
    /// The node.
    pub node: NewNode,
    /// Whether the transaction's session owns it.
    pub ephemeral: bool,
    /// How many children its parent has now had; -1 for one more than before.
    pub parent_cversion: i32,
}

impl Record for Create {
    fn encode(&self, out: &mut BytesMut) {
        self.node.encode(out);
        self.ephemeral.encode(out);
        self.parent_cversion.encode(out);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, DecodeError> {
        let (node, ephemeral) = (NewNode::decode(input)?, bool::decode(input)?);
        // Very old logs end here.
        let parent_cversion = if input.is_empty() { -1 } else { i32::decode(input)? };
        Ok(Self { node, ephemeral, parent_cversion })
    }
}

/// The end of a session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloseSession {
    /// The nodes that it owns. Logs from before 3.6 have no list.
    pub ephemerals: Option<Vec<String>>,
}

impl Record for CloseSession {
    fn encode(&self, out: &mut BytesMut) {
        if let Some(paths) = &self.ephemerals {
            paths.encode(out);
        }
    }

    fn decode(input: &mut &[u8]) -> Result<Self, DecodeError> {
        Ok(Self { ephemerals: if input.is_empty() { None } else { Record::decode(input)? } })
    }
}

/// The parts of a multi. If any is [`TxnBody::Error`], none applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Multi(pub Vec<TxnBody>);

/// Apache 3.8 abandons a logged multi at a create2, and starts without its writes. So such a part
/// is logged as a create with this after its record, where Apache does not look.
const CREATE2_MARK: &[u8] = &[2];

impl Record for Multi {
    fn encode(&self, out: &mut BytesMut) {
        encode_list(self.0.iter(), out, |part, out| {
            let (opcode, mark) = match part {
                TxnBody::Create2(_) => (OpCode::Create, CREATE2_MARK),
                _ => (part.opcode(), &[][..]),
            };
            opcode.encode(out);
            frame::write(out, |out| {
                part.encode(out);
                out.extend_from_slice(mark);
            });
        });
    }

    fn decode(input: &mut &[u8]) -> Result<Self, DecodeError> {
        let count = i32::decode(input)?;
        let parts = (0..count).map(|_| {
            let value = i32::decode(input)?;
            if value == OpCode::Multi.to_wire() {
                return Err(DecodeError::Invalid { field: "part of a multi", value });
            }
            let mut record = decode_buffer(input)?.unwrap_or_default();
            Ok(match TxnBody::decode(value, &mut record)? {
                TxnBody::Create(create) if record == CREATE2_MARK => TxnBody::Create2(create),
                part => part,
            })
        });
        parts.collect::<Result<_, _>>().map(Self)
    }
}
