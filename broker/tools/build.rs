//! Compiles the decoder's calls to libjpeg, against the headers of the copy that is linked.

use std::env;

const SOURCE: &str = "src/decode/libjpeg.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let headers = env::var_os("DEP_JPEG_INCLUDE").expect("mozjpeg-sys names its headers");
    cc::Build::new().file(SOURCE).includes(env::split_paths(&headers)).compile("read_jpeg");
}
