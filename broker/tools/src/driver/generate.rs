//! Writes the caches and links that the maintainer scripts of a layer's packages would have written.
//!
//! The layer is mounted read-only, so everything goes into a folder that stands for `/`.

mod alternatives;

use std::{
    collections::BTreeSet,
    env::consts::ARCH,
    fs::{self, File},
    io::BufWriter,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use tar::{Builder, EntryType, Header};

use crate::pack;

const OUTPUT: &str = "/work/generated";
const FONT_CACHE: &str = "/usr/share/stillmade/font-cache";

/// Takes the folder whose contents the generated files describe.
type Generator = fn(&str) -> Result<()>;

/// Each generator runs only if the layer adds to its folder. `*` is the machine's library folder.
const GENERATORS: [(&str, Generator); 8] = [
    ("/usr/lib", library_cache),
    ("*/gdk-pixbuf-2.0", image_loaders),
    ("*/gio", gio_modules),
    ("*/graphviz", graph_plug_ins),
    ("/usr/share/fonts", font_cache),
    ("/usr/share/glib-2.0/schemas", settings_schemas),
    ("/usr/share/mime/packages", media_types),
    ("/usr/share/xml", xml_catalog),
];

pub fn generate(archive: &Path) -> Result<()> {
    let added: BTreeSet<String> = crate::read_instructions()?;
    thread::scope(|scope| {
        let mut threads = vec![scope.spawn(alternatives::register)];
        for (folder, generator) in GENERATORS {
            let folder = folder.replace('*', &libraries());
            if added.contains(&folder[1..]) {
                threads.push(scope.spawn(move || generator(&folder)));
            }
        }
        threads.into_iter().try_for_each(|it| it.join().expect("a panic aborts"))
    })?;
    write_archive(archive)
}

/// Without `-X`, ldconfig would try to mend links in the read-only layer.
fn library_cache(_: &str) -> Result<()> {
    run(Command::new("/usr/sbin/ldconfig").args(["-X", "-C"]).arg(output("/etc/ld.so.cache")?))
}

fn image_loaders(folder: &str) -> Result<()> {
    let Some(mut query) = installed(format!("{folder}/gdk-pixbuf-query-loaders")) else {
        return Ok(());
    };
    run(query.stdout(File::create(output(format!("{folder}/2.10.0/loaders.cache"))?)?))
}

fn gio_modules(folder: &str) -> Result<()> {
    let Some(mut query) = installed(format!("{}/glib-2.0/gio-querymodules", libraries())) else {
        return Ok(());
    };
    in_copy_of(&format!("{folder}/modules"), "giomodule.cache", |copy| run(query.arg(copy)))
}

fn graph_plug_ins(folder: &str) -> Result<()> {
    let Some(mut update) = installed("/usr/sbin/libgvc6-config-update") else { return Ok(()) };
    in_copy_of(folder, "config6a", |copy| run(update.arg("-c").env("GVBINDIR", copy)))
}

/// Fontconfig's own cache is in `/var`, which a layer does not cover, so it gets a second one.
fn font_cache(_: &str) -> Result<()> {
    let Some(mut scan) = installed("/usr/bin/fc-cache") else { return Ok(()) };
    let settings = |cache: &str, rest: &str| {
        format!("<fontconfig><cachedir>{cache}</cachedir>{rest}</fontconfig>\n")
    };
    let (draft, usual) = ("/work/fonts.conf", "<include>/etc/fonts/fonts.conf</include>");
    fs::write(draft, settings(&format!("{OUTPUT}{FONT_CACHE}"), usual))?;
    fs::write(output("/etc/fonts/conf.d/00-stillmade-cache.conf")?, settings(FONT_CACHE, ""))?;
    fs::create_dir_all(output(FONT_CACHE)?)?;
    run(scan.arg("--system-only").env("FONTCONFIG_FILE", draft))
}

fn settings_schemas(folder: &str) -> Result<()> {
    let compiler = installed(format!("{}/glib-2.0/glib-compile-schemas", libraries()));
    let Some(mut compiler) = compiler else { return Ok(()) };
    let target = output(folder)?;
    fs::create_dir_all(&target)?;
    run(compiler.arg("--targetdir").arg(target).arg(folder))
}

fn media_types(folder: &str) -> Result<()> {
    let Some(mut update) = installed("/usr/bin/update-mime-database") else { return Ok(()) };
    let link = output(folder)?;
    symlink(folder, &link)?;
    run(update.arg(output("/usr/share/mime")?).env("PKGSYSTEM_ENABLE_FSYNC", "0"))?;
    Ok(fs::remove_file(link)?)
}

/// With this catalog, tools such as xsltproc find DocBook's files without a network.
fn xml_catalog(folder: &str) -> Result<()> {
    let mut text = "<catalog xmlns=\"urn:oasis:names:tc:entity:xmlns:xml:catalog\">\n".to_owned();
    for file in pack::list(folder.as_ref())?.into_values().filter(|it| it.ends_with("catalog.xml"))
    {
        text += &format!("<nextCatalog catalog=\"file://{}\"/>\n", file.display());
    }
    Ok(fs::write(output("/etc/xml/catalog")?, text + "</catalog>\n")?)
}

/// Serves a program that writes its `index` beside the files that it reads. The program gets a
/// writable folder with links to those files.
fn in_copy_of(folder: &str, index: &str, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let (copy, mut links) = (output(folder)?, Vec::new());
    fs::create_dir_all(&copy)?;
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let entry = entry?;
        if entry.file_name() != index {
            let link = copy.join(entry.file_name());
            symlink(entry.path(), &link)?;
            links.push(link);
        }
    }
    write(&copy)?;
    Ok(links.into_iter().try_for_each(fs::remove_file)?)
}

fn libraries() -> String {
    format!("/usr/lib/{ARCH}-linux-gnu")
}

fn installed(program: impl AsRef<Path>) -> Option<Command> {
    program.as_ref().is_file().then(|| Command::new(program.as_ref()))
}

/// Returns where to write the file with this absolute path, and makes its folder.
fn output(path: impl AsRef<Path>) -> Result<PathBuf> {
    let file = Path::new(OUTPUT).join(path.as_ref().strip_prefix("/")?);
    fs::create_dir_all(file.parent().context("the path is empty")?)?;
    Ok(file)
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.stdin(Stdio::null()).status();
    let status = status.map_err(|error| anyhow!("cannot run {program}: {error}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}

/// Unlike an install tree, a layer always lies at `/`, so its links keep their absolute targets.
fn write_archive(archive: &Path) -> Result<()> {
    let mut builder = Builder::new(BufWriter::new(File::create(archive)?));
    for (path, file) in pack::list(OUTPUT.as_ref())? {
        let mut header = Header::new_gnu();
        header.set_mode(0o644);
        if let Ok(target) = fs::read_link(&file) {
            header.set_entry_type(EntryType::Symlink);
            header.set_size(0);
            builder.append_link(&mut header, path, target)?;
        } else {
            header.set_size(file.metadata()?.len());
            builder.append_data(&mut header, path, File::open(file)?)?;
        }
    }
    builder.into_inner()?.into_inner()?;
    Ok(())
}
