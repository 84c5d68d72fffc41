//! What the file system under a folder can be trusted with. Only Linux is asked; elsewhere it counts as a local disk.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};

/// File systems that several hosts can mount, by the number that `statfs` gives.
const SHARED: &[(u32, &str)] = &[
    (0x0000_6969, "NFS"),
    (0x0000_517b, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0xff53_4d42, "SMB"),
    (0x00c3_6400, "CephFS"),
    (0x5346_414f, "AFS"),
    (0x6b41_4653, "AFS"),
    (0x7375_7245, "Coda"),
    (0x0bd0_0bd0, "Lustre"),
    (0x0116_1970, "GFS2"),
    (0x7461_636f, "OCFS2"),
    (0x4750_4653, "GPFS"),
    (0x1983_0326, "BeeGFS"),
];

/// The same for FUSE, where all have one number, by the type in the table of mounts.
const SHARED_BY_FUSE: &[&str] = &[
    "fuse.ceph",
    "fuse.ceph-fuse",
    "fuse.gcsfuse",
    "fuse.glusterfs",
    "fuse.juicefs",
    "fuse.rclone",
    "fuse.s3fs",
    "fuse.seaweedfs",
    "fuse.sshfs",
];

/// FUSE, 9P, FAT and exFAT may give a file another inode number at each mount.
const RENUMBERING: &[u32] = &[0x6573_5546, 0x0102_1997, 0x0000_4d44, 0x2011_bab0];

/// Mount options of NFS, SMB, and the cluster file systems that keep `flock` from other hosts.
const LOCAL_LOCK_OPTIONS: &[&str] = &[
    "local_lock=all",
    "local_lock=flock",
    "nobrl",
    "localflock",
    "localflocks",
];

#[derive(Debug)]
pub struct FileSystem {
    number: u32,
    mount: Mount,
}

/// Part of a line of `/proc/self/mountinfo`.
#[derive(Debug, Default)]
struct Mount {
    kind: String,
    options: String,
}

impl FileSystem {
    pub fn under(path: &Path) -> Result<Self> {
        let unknown = || format!("cannot tell the file system of {}", path.display());
        let device = fs::metadata(path).with_context(unknown)?.dev();
        // A sandbox may have no /proc. The number alone still shows NFS.
        let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
        Ok(Self {
            number: type_number(path).with_context(unknown)?,
            mount: Mount::find(&String::from_utf8_lossy(&mounts), device).unwrap_or_default(),
        })
    }

    /// Its name, if other hosts can mount it too.
    pub fn shared_as(&self) -> Option<&'static str> {
        let by_number = SHARED.iter().find(|(number, _)| *number == self.number);
        let by_kind = SHARED_BY_FUSE.iter().find(|kind| **kind == self.mount.kind);
        by_number.map(|(_, name)| name).or(by_kind).copied()
    }

    /// Whether a file has the same inode number after a reboot.
    pub fn keeps_inode_numbers(&self) -> bool {
        !RENUMBERING.contains(&self.number)
    }

    /// The mount option that hides this host's locks from the others, if there is one.
    pub fn local_lock_option(&self) -> Option<&str> {
        let mut options = self.mount.options.split(',');
        options.find(|option| LOCAL_LOCK_OPTIONS.contains(option))
    }
}

impl Mount {
    fn find(mounts: &str, device: u64) -> Option<Self> {
        let device = device as rustix::fs::Dev;
        let wanted = format!(
            "{}:{}",
            rustix::fs::major(device),
            rustix::fs::minor(device)
        );
        let line = mounts
            .lines()
            .find(|line| line.split(' ').nth(2) == Some(&wanted))?;
        // After the dash come the type, the source and the options. Spaces within them are escaped.
        let mut fields = line.split_once(" - ")?.1.split(' ');
        Some(Self {
            kind: fields.next()?.into(),
            options: fields.nth(1)?.into(),
        })
    }
}

#[cfg(target_os = "linux")]
fn type_number(path: &Path) -> std::io::Result<u32> {
    Ok(rustix::fs::statfs(path)?.f_type as u32)
}

#[cfg(not(target_os = "linux"))]
fn type_number(_: &Path) -> std::io::Result<u32> {
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTS: &str = "\
        22 1 254:0 / / rw,relatime shared:1 - ext4 /dev/vda rw\n\
        40 22 0:51 / /mnt/a\\040-\\040b rw shared:7 master:2 - nfs4 files:/a rw,vers=4.2,local_lock=none\n\
        41 22 0:52 / /mnt/c rw - nfs files:/c rw,vers=3,nolock,local_lock=all\n\
        42 22 0:53 / /mnt/d rw - fuse.sshfs me@files: rw,user_id=0\n";

    #[test]
    fn shared_file_systems_and_local_locks_are_named() {
        for (number, (major, minor), shared_as, option) in [
            (0xef53, (254, 0), None, None),
            (0x6969, (0, 51), Some("NFS"), None),
            (0x6969, (0, 52), Some("NFS"), Some("local_lock=all")),
            (0x6573_5546, (0, 53), Some("fuse.sshfs"), None),
            (0x6969, (0, 99), Some("NFS"), None),
        ] {
            let mount = Mount::find(MOUNTS, rustix::fs::makedev(major, minor)).unwrap_or_default();
            let found = FileSystem { number, mount };
            assert_eq!(found.shared_as(), shared_as);
            assert_eq!(found.local_lock_option(), option);
        }
    }
}
