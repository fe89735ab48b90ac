//! A file's identity and length, as cheaply as each platform gives them.

pub use self::platform::{Parent, is_mount_point, stat};

/// A device and an inode. While a file is open, no other can have them.
pub type Identity = (u64, u64);

/// Whether the file system of `path` has no room for another file.
pub fn is_disk_full(path: &std::path::Path) -> bool {
    cfg_select! {
        unix => rustix::fs::statvfs(path).is_ok_and(|disk| disk.f_bavail == 0 || (disk.f_files > 0 && disk.f_favail == 0)),
        _ => {
            let _ = path;
            false
        }
    }
}

#[cfg(target_os = "linux")]
mod platform {
    use std::io;
    use std::os::fd::{AsFd, OwnedFd};
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxAttributes, StatxFlags, makedev, open, statat, statx};
    use rustix::io::Errno;

    use super::Identity;

    /// The folder of the database, held open so that a look inside need not walk its whole path.
    pub struct Parent(OwnedFd, usize);

    impl Parent {
        pub fn of(file: &Path) -> io::Result<Self> {
            let folder = open(file.parent().unwrap_or(file), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            Ok(Self(folder, file.as_os_str().len() - file.file_name().unwrap_or_default().len()))
        }

        /// Takes the full path of something inside the folder.
        pub fn stat(&self, path: &Path) -> io::Result<(Identity, u64)> {
            stat_at(&self.0, &path.as_os_str().as_bytes()[self.1..])
        }
    }

    pub fn stat(path: &Path) -> io::Result<(Identity, u64)> {
        stat_at(CWD, path.as_os_str().as_bytes())
    }

    /// Asks for no times. On recent kernels that would make the next write dirty the inode, and
    /// its sync half as slow again.
    fn stat_at(folder: impl AsFd, path: &[u8]) -> io::Result<(Identity, u64)> {
        match statx(&folder, path, AtFlags::empty(), StatxFlags::INO | StatxFlags::SIZE) {
            Ok(found) => Ok(((makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino), found.stx_size)),
            // Kernels before 4.11 lack the call, and some sandboxes forbid it.
            Err(Errno::NOSYS | Errno::PERM) => {
                let found = statat(&folder, path, AtFlags::empty())?;
                Ok(((found.st_dev as _, found.st_ino as _), found.st_size as _))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Kernels before 5.8 do not tell.
    pub fn is_mount_point(path: &Path) -> bool {
        statx(CWD, path, AtFlags::empty(), StatxFlags::empty())
            .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::io;
    use std::path::Path;

    use super::Identity;

    pub struct Parent;

    impl Parent {
        pub fn of(_: &Path) -> io::Result<Self> {
            Ok(Self)
        }

        pub fn stat(&self, path: &Path) -> io::Result<(Identity, u64)> {
            stat(path)
        }
    }

    pub fn is_mount_point(_: &Path) -> bool {
        false
    }

    pub fn stat(path: &Path) -> io::Result<(Identity, u64)> {
        let found = path.metadata()?;
        #[cfg(unix)]
        let identity = {
            use std::os::unix::fs::MetadataExt;
            (found.dev(), found.ino())
        };
        // Windows does not let a file that SQLite has open be deleted or moved.
        #[cfg(not(unix))]
        let identity = (0, 0);
        Ok((identity, found.len()))
    }
}
