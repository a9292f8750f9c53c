//! Reading the small files that a user names.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;

const GZIP: &[u8] = b"\x1f\x8b";

/// The file's bytes, gunzipped and without a byte order mark. Over `limit_mib` MiB is an error.
pub(crate) fn read(path: &Path, limit_mib: u64) -> Result<Vec<u8>> {
    let limit = limit_mib << 20;
    let up_to_the_limit = |source: &mut dyn Read| -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        source.take(limit + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let bytes = File::open(path).and_then(|mut file| up_to_the_limit(&mut file));
    let path = path.display();
    let mut bytes = bytes.with_context(|| format!("cannot read {path}"))?;
    if bytes.starts_with(GZIP) && bytes.len() as u64 <= limit {
        bytes = up_to_the_limit(&mut MultiGzDecoder::new(&bytes[..]))
            .with_context(|| format!("cannot unpack {path}; fetch it again"))?;
    }
    ensure!(
        bytes.len() as u64 <= limit,
        "{path} is over the limit of {limit_mib} MiB"
    );
    ensure!(
        !bytes.contains(&0),
        "{path} is not plain text; unpack it, or save it as UTF-8"
    );
    Ok(bytes
        .strip_prefix(b"\xef\xbb\xbf")
        .unwrap_or(&bytes)
        .to_vec())
}
