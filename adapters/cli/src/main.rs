//! The stepgraph command line.

fn main() {}
