//! The fieldmark.v1 gRPC protocol.
