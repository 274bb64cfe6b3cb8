//! Root's one-shot that seals a runtime: it copies an image, names the copy by its digest, and
//! points a name at it. Running jobs keep the image that they have.

use std::{
    env,
    error::Error,
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::fs::{FileExt, PermissionsExt},
    path::Path,
    process::ExitCode,
};

use stillmade_protocol::{Digest, HashingWriter, Name, journal, runtime};
use tempfile::NamedTempFile;

const MAX_IMAGE_BYTES: u64 = 32 << 30;
const EROFS_MAGIC: [u8; 4] = 0xE0F5_E1E2_u32.to_le_bytes();
const EROFS_MAGIC_OFFSET: u64 = 1024;

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [name, image] = &arguments[..] else {
        eprintln!("usage: seal-runtime NAME IMAGE");
        return ExitCode::from(2);
    };
    match seal(&name.to_string_lossy(), image.as_ref()) {
        Ok(digest) => {
            println!("{digest}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("seal-runtime: cannot seal {}: {error}", image.display());
            ExitCode::FAILURE
        }
    }
}

fn seal(name: &str, image: &Path) -> Result<Digest, Box<dyn Error>> {
    let name: Name = name.parse()?;
    if !nix::unistd::geteuid().is_root() {
        return Err("only root seals a runtime".into());
    }
    journal::connect("stillmade-seal-runtime")?;
    let image = File::open(image)?;
    let length = image.metadata()?.len();
    if length > MAX_IMAGE_BYTES {
        return Err(format!("it is larger than {MAX_IMAGE_BYTES} bytes").into());
    }
    let mut magic = [0; 4];
    if image.read_exact_at(&mut magic, EROFS_MAGIC_OFFSET).is_err() || magic != EROFS_MAGIC {
        return Err("it is not an EROFS image".into());
    }

    let copy = NamedTempFile::new_in(runtime::FOLDER)?;
    let digest = HashingWriter::new(copy.as_file()).copy(&image, length)?;
    publish(copy, &runtime::image_path(digest))?;

    let path = runtime::pointer_path(&name);
    let pointer = runtime::Pointer { format_version: runtime::FORMAT_VERSION, name, digest };
    let mut file = NamedTempFile::new_in(runtime::FOLDER)?;
    writeln!(file, "{}", serde_json::to_string(&pointer)?)?;
    publish(file, &path)?;
    tracing::info!(
        message_id = journal::RUNTIME_SEALED,
        stillmade_runtime = %digest,
        "Sealed runtime {} as {digest}",
        pointer.name,
    );
    Ok(digest)
}

fn publish(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().set_permissions(Permissions::from_mode(0o444))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(runtime::FOLDER)?.sync_all()
}
