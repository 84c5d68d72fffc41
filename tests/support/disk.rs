//! A small file system of the test's own, which takes root to mount.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Disk(PathBuf);

#[track_caller]
fn system(program: &str, flags: &[&str], paths: &[&dyn AsRef<OsStr>]) {
    super::run(Command::new(program).args(flags).args(paths)).expect_code(0);
}

impl Disk {
    /// 2 MiB, to fill.
    pub fn tiny(at: &Path) -> Self {
        fs::create_dir(at).unwrap();
        system("mount", &["-t", "tmpfs", "-o", "size=2m", "tmpfs"], &[&at]);
        Self(at.into())
    }

    /// ext4 in an image beside `at`. It writes nothing early of its own accord, so a missing fsync shows.
    pub fn ext4(at: &Path) -> Self {
        let disk = Self(at.into());
        fs::create_dir(at).unwrap();
        File::create(disk.image())
            .unwrap()
            .set_len(256 << 20)
            .unwrap();
        system("mkfs.ext4", &["-q"], &[&disk.image()]);
        disk.mount_image();
        disk
    }

    fn image(&self) -> PathBuf {
        self.0.with_extension("img")
    }

    fn mount_image(&self) {
        system(
            "mount",
            &["-o", "loop,commit=600,noauto_da_alloc"],
            &[&self.image(), &self.0],
        );
    }

    pub fn remount(&self, option: &str) {
        system("mount", &["-o", &format!("remount,{option}")], &[&self.0]);
    }

    /// Loses all that was not synced, but for some of the files in `dir`, which the kernel might have written back.
    /// No process may be using the disk.
    pub fn cut_power(&self, dir: &Path, random: &mut fastrand::Rng) {
        let mut files: Vec<_> = fs::read_dir(dir)
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
            .collect();
        files.sort();
        for path in files.iter().filter(|_| random.u8(..4) == 0) {
            File::open(path).unwrap().sync_all().unwrap();
        }
        system("xfs_io", &["-x", "-c", "shutdown"], &[&self.0]);
        self.unmount();
        self.mount_image();
    }

    /// Mounts the image again under another device number, as a reboot may. The file that it returns keeps the former
    /// device taken.
    pub fn change_device(&self) -> File {
        let mut findmnt = Command::new("findmnt");
        let device = super::run(findmnt.args(["-no", "SOURCE"]).arg(&self.0))
            .expect_code(0)
            .stdout;
        let former = File::open(device.trim()).unwrap();
        self.unmount();
        // `mount` would use the former device again for the same image.
        let copy = self.0.with_extension("copy");
        system("cp", &["--sparse=always"], &[&self.image(), &copy]);
        fs::rename(copy, self.image()).unwrap();
        self.mount_image();
        former
    }

    fn unmount(&self) {
        // Another test's child may hold one of its files between its fork and its exec.
        super::wait_until("the unmount", || {
            super::run(Command::new("umount").arg(&self.0)).code == Some(0)
        });
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        super::run(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}
