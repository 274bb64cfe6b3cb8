//! Returns freed memory to the kernel after a burst of work. This is the broker's only `unsafe`.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;

const INTERVAL: Duration = Duration::from_secs(30);

/// By itself, glibc returns only the free pages above the last one in use.
#[allow(unsafe_code)]
pub fn trim() {
    // SAFETY: it takes no pointer, and locks each arena that it works on.
    unsafe { libc::malloc_trim(0) };
}

pub async fn trim_now_and_then() -> Infallible {
    loop {
        sleep(INTERVAL).await;
        trim();
    }
}
