//! Writing a zip.

/// A plain zip of `files`, none of them compressed.
pub fn stored(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let short = |number: usize| u16::try_from(number).unwrap().to_le_bytes();
    let long = |number: usize| u32::try_from(number).unwrap().to_le_bytes();
    let (mut zip, mut directory) = (Vec::new(), Vec::new());
    for (name, content) in files {
        let (name, content) = (name.as_ref().as_bytes(), content.as_ref());
        let (crc, size) = (crc32fast::hash(content).to_le_bytes(), long(content.len()));
        let header = [&short(20)[..], &[0; 8], &crc, &size, &size, &short(name.len()), &[0; 2]].concat();
        directory.extend([b"PK\x01\x02", &short(20)[..], &header, &[0; 10], &long(zip.len()), name].concat());
        zip.extend([b"PK\x03\x04", &header[..], name, content].concat());
    }
    let count = short(files.len());
    let end = [b"PK\x05\x06", &[0; 4][..], &count, &count, &long(directory.len()), &long(zip.len()), &[0; 2]].concat();
    [zip, directory, end].concat()
}
