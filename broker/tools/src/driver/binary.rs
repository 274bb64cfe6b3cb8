//! Reads an ELF file as the loader does: by its segments, since sections are optional and can lie.

use std::{fs::File, os::unix::fs::FileExt, path::Path};

use anyhow::{Context, Result, ensure};
use elf::{
    abi::{self, *},
    dynamic::DynamicTable,
    endian::AnyEndian,
    file::{Class, FileHeader, parse_ident},
    gnu_symver::{VerDefIterator, VerNeedIterator},
    segment::{ProgramHeader, SegmentTable},
    string_table::StringTable,
};

const MAX_TABLE_BYTES: u64 = 256 << 20;
const MAX_VERSION_BYTES: u64 = 1 << 20;
const MAX_NAMES: usize = 4096;
const MAX_NAME_BYTES: usize = 4096;
const ARCHIVE_MAGIC: &[u8] = b"!<arch>\n";

#[derive(Default)]
pub struct Elf {
    pub architecture: String,
    pub interpreter: Option<String>,
    pub soname: Option<String>,
    pub needs: Vec<String>,
    /// Each symbol version that the binary needs, paired with the library that should supply it.
    pub needed_versions: Vec<(String, String)>,
    pub defined_versions: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
}

/// Returns Debian's name for this machine's architecture, which a runtime's manifest uses too.
pub fn own_architecture() -> &'static str {
    if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }
}

/// Returns `None` if the file is neither ELF nor a static library of ELF files.
pub fn read(path: &Path) -> Result<Option<Elf>> {
    let file = File::open(path)?;
    if bytes(&file, 0, ARCHIVE_MAGIC.len() as u64)? == ARCHIVE_MAGIC {
        return read_archive(&file);
    }
    let Some(header) = header_at(&file, 0)? else { return Ok(None) };
    let mut elf = Elf { architecture: architecture(&header), ..Elf::default() };
    let (endian, class) = (header.endianness, header.class);
    let length = u64::from(header.e_phnum) * u64::from(header.e_phentsize);
    let table = exactly(&file, header.e_phoff, length)?;
    let segments: Vec<_> = SegmentTable::new(endian, class, &table).iter().collect();
    let size = file.metadata()?.len();
    let is_cut = |it: &ProgramHeader| it.p_offset.saturating_add(it.p_filesz) > size;
    ensure!(!segments.iter().any(|it| it.p_type == PT_LOAD && is_cut(it)), "it is cut short");
    let segment = |kind| {
        let found = segments.iter().find(|it| it.p_type == kind && it.p_filesz > 0);
        found.map(|it| exactly(&file, it.p_offset, it.p_filesz)).transpose()
    };
    elf.interpreter = segment(PT_INTERP)?.map(|it| name(&StringTable::new(&it), 0)).transpose()?;
    let Some(dynamic) = segment(PT_DYNAMIC)? else { return Ok(Some(elf)) };
    let tags =
        DynamicTable::new(endian, class, &dynamic).into_iter().take_while(|it| it.d_tag != DT_NULL);
    let tags: Vec<_> = tags.map(|it| (it.d_tag, it.d_val())).collect();
    let all = |tag| tags.iter().filter(move |it| it.0 == tag).map(|it| it.1);
    let table = |tag, length| match all(tag).next_back() {
        Some(address) => bytes(&file, offset_of(&segments, address)?, length),
        None => Ok(Vec::new()),
    };

    let strings = table(DT_STRTAB, all(DT_STRSZ).next_back().unwrap_or(0))?;
    let strings = StringTable::new(&strings);
    let text = |tag| all(tag).next_back().map(|offset| name(&strings, offset)).transpose();
    (elf.soname, elf.rpath, elf.runpath) = (text(DT_SONAME)?, text(DT_RPATH)?, text(DT_RUNPATH)?);
    elf.needs = bounded(all(DT_NEEDED).map(|offset| name(&strings, offset)))?;

    let (needed, count) =
        (table(DT_VERNEED, MAX_VERSION_BYTES)?, all(DT_VERNEEDNUM).next_back().unwrap_or(0));
    let needed =
        VerNeedIterator::new(endian, class, count, 0, &needed).flat_map(|(library, versions)| {
            let versions = versions.filter(|it| it.vna_flags & VER_FLG_WEAK == 0);
            versions.map(move |it| {
                Ok((name(&strings, library.vn_file.into())?, name(&strings, it.vna_name.into())?))
            })
        });
    elf.needed_versions = bounded(needed)?;
    let (defined, count) =
        (table(DT_VERDEF, MAX_VERSION_BYTES)?, all(DT_VERDEFNUM).next_back().unwrap_or(0));
    let defined = VerDefIterator::new(endian, class, count, 0, &defined)
        .filter_map(|(_, mut names)| names.next());
    elf.defined_versions = bounded(defined.map(|it| name(&strings, it.vda_name.into())))?;
    Ok(Some(elf))
}

/// If any member has a foreign architecture, the first such member gives the archive's
/// architecture.
fn read_archive(file: &File) -> Result<Option<Elf>> {
    const HEADER_BYTES: u64 = 60;
    let (mut offset, mut found) = (ARCHIVE_MAGIC.len() as u64, None::<String>);
    while let Some(size) = bytes(file, offset, HEADER_BYTES)?.get(48..58) {
        let member = header_at(file, offset + HEADER_BYTES)?.map(|it| architecture(&it));
        found = found.clone().filter(|it| it != own_architecture()).or(member).or(found);
        offset += HEADER_BYTES + str::from_utf8(size)?.trim().parse::<u64>()?.next_multiple_of(2);
    }
    Ok(found.map(|architecture| Elf { architecture, ..Elf::default() }))
}

fn header_at(file: &File, offset: u64) -> Result<Option<FileHeader<AnyEndian>>> {
    let head = bytes(file, offset, 64)?;
    if !head.starts_with(&abi::ELFMAGIC) {
        return Ok(None);
    }
    let (ident, rest) = head.split_at_checked(EI_NIDENT).context("it is cut short")?;
    Ok(Some(FileHeader::parse_tail(parse_ident(ident)?, rest)?))
}

fn architecture(header: &FileHeader<AnyEndian>) -> String {
    match (header.e_machine, header.class, header.endianness) {
        (EM_X86_64, Class::ELF64, AnyEndian::Little) => "amd64".into(),
        (EM_AARCH64, Class::ELF64, AnyEndian::Little) => "arm64".into(),
        (EM_386, ..) => "i386".into(),
        (EM_ARM, ..) => "arm".into(),
        (machine, class, _) => {
            format!("{} ({class:?})", elf::to_str::e_machine_to_string(machine))
        }
    }
}

fn offset_of(segments: &[ProgramHeader], address: u64) -> Result<u64> {
    let loaded = segments.iter().filter(|it| it.p_type == PT_LOAD);
    let mut offsets = loaded.filter_map(|it| {
        address.checked_sub(it.p_vaddr).filter(|at| *at < it.p_filesz)?.checked_add(it.p_offset)
    });
    offsets.next().context("a table lies outside its segments")
}

fn name(strings: &StringTable, offset: u64) -> Result<String> {
    let bytes = strings.get_raw(offset.try_into()?)?;
    ensure!(bytes.len() <= MAX_NAME_BYTES, "a name is too long");
    Ok(String::from_utf8_lossy(bytes).into())
}

fn bounded<T>(items: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let items: Vec<_> = items.take(MAX_NAMES + 1).collect::<Result<_>>()?;
    ensure!(items.len() <= MAX_NAMES, "it has too many libraries or versions");
    Ok(items)
}

/// Returns fewer than `length` bytes if the file ends first.
fn bytes(file: &File, offset: u64, length: u64) -> Result<Vec<u8>> {
    let length = length.min(file.metadata()?.len().saturating_sub(offset));
    ensure!(length <= MAX_TABLE_BYTES, "a table is too large");
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

fn exactly(file: &File, offset: u64, length: u64) -> Result<Vec<u8>> {
    let bytes = bytes(file, offset, length)?;
    ensure!(bytes.len() as u64 == length, "it is cut short");
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::{env, fs, process::Command};

    use super::*;

    #[test]
    fn it_agrees_with_readelf_and_survives_any_changed_byte() {
        let program = Path::new("/usr/bin/env");
        let said = Command::new("readelf").args(["-dlVW"]).arg(program).output().unwrap().stdout;
        let (said, elf) = (String::from_utf8(said).unwrap(), read(program).unwrap().unwrap());
        assert_eq!(elf.architecture, own_architecture());
        assert!(said.contains(&format!("interpreter: {}]", elf.interpreter.unwrap())));
        assert_eq!(said.matches("(NEEDED)").count(), elf.needs.len());
        assert_eq!(said.matches("  Name: ").count(), elf.needed_versions.len());
        assert!(elf.needed_versions.iter().all(|(_, it)| said.contains(&format!("Name: {it} "))));

        let copy = tempfile::NamedTempFile::new_in(env::temp_dir()).unwrap();
        let original = fs::read(program).unwrap();
        fs::write(&copy, &original).unwrap();
        let mut refused = 0;
        for (offset, byte) in (0..).zip(&original).take(8192) {
            copy.as_file().write_at(&[0xff], offset).unwrap();
            refused += usize::from(read(copy.path()).is_err());
            copy.as_file().write_at(&[*byte], offset).unwrap();
        }
        assert!(refused > 0);
    }
}
