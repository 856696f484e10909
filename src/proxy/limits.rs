//! The limits that apply to both clients and pods.

/// A header of 100 kB is rare, and is what large cookies and tokens can come to.
pub const MAX_HEAD_BYTES: u32 = 256 * 1024;

/// A stream that nobody reads holds this much. A connection has room for 128 such, so that they stall no other.
pub const STREAM_WINDOW: u32 = 256 * 1024;
pub const CONNECTION_WINDOW: u32 = 128 * STREAM_WINDOW;
