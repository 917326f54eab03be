use std::{env, fs, path::Path};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=fieldmark");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).include_imports(true);
    compiler.open_files([
        "fieldmark/v1/label.proto",
        "fieldmark/v1/predict.proto",
        "fieldmark/v1/worker.proto",
    ])?;
    let descriptors = Path::new(&env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    // Photos are passed on without a copy.
    let builder = tonic_prost_build::configure()
        .bytes(".fieldmark.v1.PredictRequest.photo")
        .bytes(".fieldmark.v1.ServeWork.photos");
    Ok(builder.compile_fds(compiler.file_descriptor_set())?)
}
