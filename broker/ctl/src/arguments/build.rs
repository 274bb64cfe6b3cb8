//! The arguments of `build` and `package`.

use std::path::PathBuf;

use clap::{
    ArgGroup, Args, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use stillmade_package::PortType;
use stillmade_protocol::{
    DebName, Digest, ExecutionId, Label, Name, RelativePath,
    worker::{Generator, System, variant_names},
};

use super::{
    desktop::{DESKTOP_PACKAGE_HELP, PackageOrigin, Render},
    job::{Inputs, JobOptions, PACKAGE_HELP, Subdir, assignment, file_or_folder, folder, path},
    source::{SOURCE_HELP, SourceOptions},
};

#[derive(Args)]
#[command(group = ArgGroup::new("wanted").required(true).multiple(true))]
pub struct Build {
    #[arg(help = SOURCE_HELP, required_unless_present = "resume")]
    pub source: Option<PathBuf>,
    #[command(flatten)]
    pub options: SourceOptions,
    #[command(flatten)]
    pub recipe: Recipe,
    /// Submit this job's build again, with any further options
    #[arg(long, value_name = "JOB", group = "wanted", conflicts_with_all = ["source", "SourceOptions"])]
    pub resume: Option<ExecutionId>,
    /// The runtime's name or digest [default: base]
    #[arg(long)]
    pub runtime: Option<String>,
    /// Use the large build profile, if the admin has enabled it
    #[arg(long)]
    pub large: bool,
    /// Build again, and name the files that differ from the stored result
    #[arg(long, conflicts_with = "request_id")]
    pub check: bool,
    /// Build again, and replace the stored result
    #[arg(long, conflicts_with = "check")]
    pub refresh: bool,
    #[command(flatten)]
    pub job: JobOptions,
}

#[derive(Args)]
pub struct Recipe {
    /// The folder with the top build file [default: the top, or else the only folder with one]
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub subdir: Option<Subdir>,
    /// The build system, for a project that has build files for several [default: detected]
    #[arg(long, value_parser = one_of::<System>())]
    pub system: Option<System>,
    /// The build tool, if the build system offers a choice [default: ninja]
    #[arg(long, value_parser = one_of::<Generator>())]
    pub generator: Option<Generator>,
    /// Set a variable or an option of the build system
    #[arg(short = 'D', value_name = "K=V", value_parser = assignment)]
    pub definitions: Vec<(String, String)>,
    /// Lay this Debian package over the runtime, besides those that the worker finds by itself
    #[arg(long = "with", value_name = "PACKAGE")]
    pub packages: Vec<DebName>,
    /// Build this target instead of the default ones
    #[arg(long = "target", value_name = "T")]
    pub targets: Vec<String>,
    /// Run the project's tests after building
    #[arg(long)]
    pub test: bool,
    /// Return this file, relative to the build folder
    #[arg(long = "artifact", value_name = "PATH", group = "wanted", value_parser = path)]
    pub artifacts: Vec<RelativePath>,
    /// Return this file, which the build writes into its source folder
    #[arg(long = "source-artifact", value_name = "PATH", group = "wanted", value_parser = path)]
    pub source_artifacts: Vec<RelativePath>,
    /// Return the install tree, as install.tar
    #[arg(long, group = "wanted")]
    pub install: bool,
    /// Use an earlier build's install tree, and serve its source in place of the download NAME.
    /// BUILD is its receipt: the digest, the file, or the --out folder
    #[arg(long = "dependency", value_name = "NAME=BUILD", value_parser = named)]
    pub dependencies: Vec<(Name, String)>,
    /// Serve a source from stillmadectl source seal, unbuilt, in place of the download NAME
    #[arg(long = "source-dependency", value_name = "NAME=ID", value_parser = named_digest)]
    pub source_dependencies: Vec<(Name, Digest)>,
    /// Put data from stillmadectl source data in /app
    #[arg(long, value_name = "ID")]
    pub data: Vec<Digest>,
    /// Check that this file or folder is in /app afterwards
    #[arg(long = "data-file", value_name = "PATH", value_parser = file_or_folder)]
    pub data_files: Vec<RelativePath>,
    /// Leave out this optional package or library, without marking the build as a probe
    #[arg(long, value_name = "PACKAGE")]
    pub without: Vec<String>,
    /// Mark the build as a probe (a partial build), and return its artifacts whatever they lack
    #[arg(long)]
    pub probe: bool,
    /// The runtime that the artifacts must work in [default: the build's]
    #[arg(long, value_name = "RUNTIME")]
    pub target_runtime: Option<String>,
}

#[derive(Subcommand)]
pub enum PackageCommand {
    /// Write the first manifest of a package that wraps a program, and needs no code
    Init(InitPackage),
    /// Compile a glue program against a build, and write a compute package with both
    Create(CreatePackage),
    /// Check a package, and that its fixtures fit its ports. Needs no worker, and runs nothing
    Validate {
        #[arg(help = format!("{DESKTOP_PACKAGE_HELP}; or a folder with a stillmade.json"))]
        package: PathBuf,
    },
    /// Validate a package. With --project, also preview each fixture of a desktop package
    Test {
        #[arg(help = format!("{DESKTOP_PACKAGE_HELP}; or a folder with a stillmade.json"))]
        package: PathBuf,
        /// Run the fixtures in this project, with the inputs given here in place of their own
        #[arg(long, value_name = "NAME")]
        project: Option<Label>,
        #[command(flatten)]
        inputs: Inputs,
    },
    /// Check a desktop package, and write it as one JSON file. Needs no worker
    Pack {
        #[arg(help = DESKTOP_PACKAGE_HELP)]
        package: PathBuf,
        /// The file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Give a desktop package to the worker, and print its digest
    Seal {
        #[command(flatten)]
        origin: PackageOrigin,
        /// Fetch for this project
        #[arg(long, value_name = "NAME")]
        project: Option<Label>,
    },
    /// Render a desktop package with the real tool, only to look at. The job has no outputs to
    /// connect
    Preview(Render),
    /// Run the review's gates on the real application, and admit the package if it passes them
    Review {
        #[arg(help = PACKAGE_HELP)]
        package: PathBuf,
        /// A baseline file, which records what the original software does without the adapter
        /// [default: the last one given]
        #[arg(long, value_name = "FILE")]
        baseline: Option<PathBuf>,
        /// Write the signed report to receipt.json in this folder
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Say whether a package is admitted, with its last report
    Status {
        #[arg(help = PACKAGE_HELP)]
        package: PathBuf,
    },
    /// Install an admitted package in a placement
    Install {
        #[arg(help = PACKAGE_HELP)]
        package: PathBuf,
        /// The project, which is made if it is new
        #[arg(long, value_name = "NAME")]
        project: Label,
        /// The placement, which is made if it is new
        #[arg(long, value_name = "NAME")]
        placement: Label,
        /// Allow a package that is not admitted
        #[arg(long)]
        development: bool,
    },
    /// Write one of the worker's packages to a folder
    Export {
        /// The package's digest
        package: Digest,
        /// The folder, which must be new or empty
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Withdraw a package's admission, and stop the jobs that rely on it (root)
    Withdraw {
        #[arg(help = PACKAGE_HELP)]
        package: PathBuf,
        /// The reason, which is logged and shown to callers who are refused
        #[arg(long, value_name = "TEXT", required_unless_present = "lift")]
        reason: Option<Label>,
        /// Lift the withdrawal, so that the package can be reviewed again
        #[arg(long, conflicts_with = "reason")]
        lift: bool,
    },
}

#[derive(Args)]
#[command(
    after_help = "Example:\n  stillmadectl package init qr --with qrencode --output code=code.png -- \
    qrencode -o code.png -- {text}"
)]
pub struct InitPackage {
    /// The package's folder, which must be new or empty
    pub folder: PathBuf,
    /// The program and its arguments, in which {PORT} stands for an input
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
    /// The package's name [default: the program's]
    #[arg(long)]
    pub name: Option<Name>,
    /// A Debian package that has the program, or something that the program needs
    #[arg(long = "with", value_name = "PACKAGE")]
    pub packages: Vec<DebName>,
    /// Take the program from a build with --install: its --out folder, or its receipt's file
    #[arg(long, value_name = "DIR")]
    pub build: Option<PathBuf>,
    /// The type of an input, if that is not text. A file format, such as png or xcf, will do too
    #[arg(long = "input", value_name = "PORT=TYPE", value_parser = named)]
    pub inputs: Vec<(Name, String)>,
    /// A file that the program writes. A pattern such as frames/*.png names a sequence
    #[arg(long = "output", value_name = "PORT=FILE", value_parser = named)]
    pub outputs: Vec<(Name, String)>,
    /// The input that the program reads from standard input
    #[arg(long, value_name = "PORT")]
    pub stdin: Option<Name>,
    /// The output that the program prints [default: "text", if there is no --output]
    #[arg(long, value_name = "PORT")]
    pub stdout: Option<Name>,
    /// Wrap a graphical application, whose document has this name
    #[arg(long, value_name = "FILE", conflicts_with_all = ["stdin", "stdout", "large"])]
    pub document: Option<RelativePath>,
    /// Use the large compute profile
    #[arg(long)]
    pub large: bool,
}

#[derive(Args)]
pub struct CreatePackage {
    /// The receipt of a build with --install: its digest, its file, or the --out folder
    pub build: String,
    /// A C or C++ source file or header, which can include <stillmade.h>
    #[arg(long, value_name = "FILE", required = true)]
    pub glue: Vec<PathBuf>,
    /// The package's name
    #[arg(long)]
    pub name: Name,
    /// The name of the package's operation
    #[arg(long, value_name = "NAME", default_value = "main")]
    pub operation: Name,
    /// An input port: text, integer, number, boolean, json or image
    #[arg(long = "input", value_name = "PORT=TYPE", value_parser = port)]
    pub inputs: Vec<(Name, PortType)>,
    /// An output port. The glue writes an image to /work/PORT.png
    #[arg(long = "output", value_name = "PORT=TYPE", value_parser = port)]
    pub outputs: Vec<(Name, PortType)>,
    /// Link with this library, instead of all that the build installed
    #[arg(long = "library", value_name = "NAME")]
    pub libraries: Vec<String>,
    /// A Debian package that it needs to run, such as a plug-in or data, besides the libraries that
    /// the worker finds by itself
    #[arg(long = "with", value_name = "PACKAGE")]
    pub packages: Vec<DebName>,
    /// The runtime that the package runs in [default: the one that the build was checked against]
    #[arg(long)]
    pub runtime: Option<String>,
    /// The build's project
    #[arg(long, value_name = "NAME")]
    pub project: Option<Label>,
    /// The package's folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
}

/// Parses one of the interface's enums, whose values clap then lists in the help.
fn one_of<T: DeserializeOwned + Clone + Send + Sync + 'static>() -> impl TypedValueParser<Value = T>
{
    PossibleValuesParser::new(variant_names::<T>()).try_map(|name| word::<T>(&name))
}

fn word<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    T::deserialize(text.into_deserializer())
}

pub(super) fn named(text: &str) -> Result<(Name, String), String> {
    let (name, value) = assignment(text)?;
    Ok((name.parse::<Name>().map_err(|it| it.to_string())?, value))
}

pub(super) fn named_digest(text: &str) -> Result<(Name, Digest), String> {
    let (name, digest) = named(text)?;
    Ok((name, digest.parse::<Digest>().map_err(|it| it.to_string())?))
}

fn port(text: &str) -> Result<(Name, PortType), String> {
    let (name, kind) = named(text)?;
    Ok((name, word(&kind).map_err(|it| it.to_string())?))
}
