//! The peers.

fn main() {}
