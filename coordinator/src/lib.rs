//! fieldmark's scheduler and its gRPC server.
