//! The C2SP transparency log formats, with no I/O.
