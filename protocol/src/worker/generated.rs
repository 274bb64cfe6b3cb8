//! The types that the build script generates from `io.stillmade.Worker.varlink`.

include!(concat!(env!("OUT_DIR"), "/worker.rs"));
