use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const ROOT: &str = "../../proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={ROOT}");
    let mut files = Vec::new();
    for package in ["praxa/run/v1", "praxa/api/v1"] {
        for entry in fs::read_dir(format!("{ROOT}/{package}"))? {
            files.push(entry?.path());
        }
    }
    files.sort();
    let descriptors = protox::compile(files, [ROOT])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .btree_map(".")
        // Every event would otherwise be as large as these.
        .boxed(".praxa.run.v1.Event.kind.admitted")
        .boxed(".praxa.run.v1.Event.kind.child_asked")
        .generate_default_stubs(true)
        .skip_debug([".praxa.api.v1.PutProviderKeyRequest", ".praxa.api.v1.InlineReceipt"])
        .compile_fds(descriptors)?;
    Ok(())
}
