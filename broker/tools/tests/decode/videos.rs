//! Transparency, depth and every track of a video count.

use std::process::Command;

use stillmade_formats::media::MediaType::{self, *};

use crate::support::*;

/// Has FFmpeg encode a fifth of a second of the sources in a filter graph.
fn video(to: MediaType, graph: &str, options: &str) -> File {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(format!("video.{}", to.extension()));
    let mut command = Command::new("ffmpeg");
    command.args(["-v", "error", "-filter_complex", graph, "-t", "0.2"]);
    assert!(command.args(options.split_whitespace()).arg(&path).status().unwrap().success());
    file(to, std::fs::read(path).unwrap())
}

#[test]
#[ignore = "needs FFmpeg"]
fn the_alpha_of_webm_is_compared_and_never_dropped() {
    for codec in ["libvpx", "libvpx-vp9"] {
        let [faint, opaque] = [0.2, 1.0].map(|alpha| {
            let graph = format!("color=red@{alpha}:16x16,format=yuva420p");
            video(WebM, &graph, &format!("-c:v {codec} -auto-alt-ref 0"))
        });
        assert!(share(&faint, &opaque) > 0.5, "{codec}");
        assert_refused(try_convert(&faint, Mp4), "transparency");
        assert_eq!(share(&convert(&faint, Mkv), &faint), 0.0, "{codec}");
        assert!(share(&convert(&opaque, Mp4), &opaque) < 0.05, "{codec}");
    }
}

#[test]
#[ignore = "needs FFmpeg"]
fn every_track_is_compared() {
    let with = |more: &str| video(Mp4, &format!("color=red:16x16;sine=440{more}"), "");
    assert_eq!(share(&with(";sine=550"), &with(";sine=550")), 0.0);
    assert!(share(&with(";sine=550"), &with(";sine=990")) > 0.5);
    assert!(share(&with(";color=red:16x16"), &with(";color=blue:16x16")) > 0.5);
    assert_eq!(share(&with(";sine=550"), &with("")), 1.0);
}

#[test]
#[ignore = "needs FFmpeg"]
fn ten_bits_stay_ten_bits() {
    let deep = video(Mov, "color=red:16x16,format=yuv422p10le", "-c:v prores_ks");
    let encoded = convert(&deep, Mp4).bytes;
    let header = encoded.windows(4).position(|it| it == b"avcC").unwrap();
    assert_eq!(encoded[header + 5], 110, "the profile is High 10");
    assert!(share(&convert(&deep, WebM), &deep) < 0.05);
}
