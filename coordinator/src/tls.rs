//! The certificate that a coordinator shows, and the authority that its clients trust.
//!
//! An authority is no more than its key: the certificate is made from that anew at each start, and
//! any such certificate vouches for all that the key has signed.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use tonic::transport::Identity;

use crate::Error;

/// Every certificate of our own making has these besides its host's, for those who come through a
/// tunnel or a load balancer.
const NAMES: [&str; 3] = ["fieldmark", "localhost", "127.0.0.1"];

#[derive(Clone)]
pub enum Tls {
    /// An authority that ends with the process.
    Fleeting,
    /// An authority whose key is in this file, which is made if it is missing.
    Authority(PathBuf),
    /// PEM files of the user's. The certificate must name the advertised host.
    Own { certificate: PathBuf, key: PathBuf, authority: PathBuf },
}

impl Tls {
    /// The server's identity at `host`, and its authority's certificate as PEM.
    pub(crate) fn identity(&self, host: &str) -> Result<(Identity, String), Error> {
        let key = match self {
            Self::Own { certificate, key, authority } => {
                // This text goes into the store, so a key that shares its file must not.
                let mut blocks = pem::parse_many(read(authority)?).map_err(unusable(authority))?;
                blocks.retain(|block| block.tag() == "CERTIFICATE");
                if blocks.is_empty() {
                    return Err(unusable(authority)("it holds no PEM certificate"));
                }
                return Ok((
                    Identity::from_pem(read(certificate)?, read(key)?),
                    pem::encode_many(&blocks),
                ));
            }
            Self::Fleeting => KeyPair::generate()?,
            Self::Authority(file) => {
                if !file.exists() {
                    create_private(file, &KeyPair::generate()?.serialize_pem())
                        .map_err(unusable(file))?;
                }
                KeyPair::from_pem(&read(file)?).map_err(unusable(file))?
            }
        };
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "fieldmark authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, key)?;

        let mut server = CertificateParams::new(Vec::from_iter(
            NAMES.into_iter().chain([host]).map(String::from),
        ))?;
        server.distinguished_name.push(DnType::CommonName, "fieldmark coordinator");
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((
            Identity::from_pem(server.signed_by(&key, &authority)?.pem(), key.serialize_pem()),
            authority.pem(),
        ))
    }
}

fn unusable<E: ToString>(file: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::TlsFile { file: file.into(), cause: cause.to_string() }
}

fn read(file: &Path) -> Result<String, Error> {
    fs::read_to_string(file).map_err(unusable(file))
}

/// Writes the file whole, for its owner alone, unless another process has been quicker.
fn create_private(file: &Path, text: &str) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let folder = file.parent().unwrap_or(&file);
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(&file) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
        _ => Ok(()),
    }
}
