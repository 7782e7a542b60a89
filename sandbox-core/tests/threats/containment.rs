//! What the test plants on the host cannot be found, reached or harmed from inside.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, ptr};

use rustix::fs::SealFlags;
use rustix::io::FdFlags;
use sandfork::blocking::Sandbox;
use sandfork::{Mount, MountMode, Result};

use crate::host::{Process, children, entries};
use crate::{builder, sh};

/// Set once a case has started itself again, in the surroundings that it needs.
const PREPARED: &str = "SANDFORK_TEST_PREPARED";
const SECRET: &str = "planted-on-the-host";

pub fn nothing_planted_on_the_host_is_found() -> Result<()> {
    if env::var_os(PREPARED).is_none() {
        panic!("{}", crate::again().arg(SECRET).env(PREPARED, SECRET).exec());
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(SECRET);
    fs::write(&path, SECRET).unwrap();
    fs::set_permissions(directory.path(), PermissionsExt::from_mode(0o755)).unwrap();
    env::set_current_dir(&directory).unwrap();
    let inheritable = [&path, directory.path(), "/dev/ptmx".as_ref()].map(|path| {
        let file = File::open(path).unwrap();
        rustix::io::fcntl_setfd(&file, FdFlags::empty()).map(|()| file).unwrap()
    });
    let name = SocketAddr::from_abstract_name(format!("{SECRET}-{}", std::process::id())).unwrap();
    let _socket = UnixListener::bind_addr(&name).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    plant_a_key_and_shared_memory();
    take_a_terminal();
    assert_eq!(has_a_terminal(std::process::id()), Some(true));

    let sandbox = builder().create()?;
    let search =
        "cat > /tmp/word; ls -l /proc/[0-9]*/fd/ /proc/[0-9]*/cwd > /tmp/links 2> /dev/null
        grep -rlsf /tmp/word /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/keys /proc/net/unix \
            /proc/mounts /proc/cmdline /dev/shm /etc /home /root /run /tmp /workspace";
    assert_eq!(sandbox.shell(search).stdin(SECRET).run()?.text(), "/tmp/word\n");
    let (path, port) = (path.display(), server.local_addr().unwrap().port());
    let attempts = format!(
        "cat {path} /../..{path} /proc/1/root{path} /proc/1/cwd/{SECRET} /proc/*/fd/{}/{SECRET}
        nc 127.0.0.1 {port}; tail -n +2 /proc/sysvipc/shm; ls /dev/pts; (: < /dev/tty) && echo tty",
        inheritable[1].as_raw_fd()
    );
    assert_eq!(sandbox.shell(attempts).run()?.text(), "ptmx\n");
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    if sandbox.backend() == "namespace" {
        let devices = sh(&sandbox, "find /dev -maxdepth 1 ! -type l ! -type d | sort | xargs");
        assert_eq!(devices, "/dev/full /dev/null /dev/random /dev/tty /dev/urandom /dev/zero");
    }

    // Nor would breaking into a helper give them. Of a monitor, only root sees this much.
    let spawner = Process::spawner();
    let seals = rustix::fs::fcntl_get_seals(File::open(spawner.path("exe")).unwrap()).unwrap();
    assert!(seals.contains(SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK));
    for helper in children(spawner.id).into_iter().chain([spawner]) {
        assert_ne!(has_a_terminal(helper.id), Some(true), "a helper has the terminal");
        let texts = ["environ", "cmdline"].map(|name| fs::read(helper.path(name)));
        let open = entries(helper.path("fd")).into_iter().flat_map(fs::read_link);
        let open = open.map(|path| path.into_os_string().into_encoded_bytes());
        for text in texts.into_iter().flatten().chain(open) {
            let text = String::from_utf8_lossy(&text);
            let planted = [SECRET, directory.path().to_str().unwrap(), "ptmx"];
            assert!(!planted.iter().any(|it| text.contains(it)), "a helper has {text}");
        }
    }
    Ok(())
}

/// Makes a new pseudo-terminal this process's controlling one. It stays open, since closing it
/// would hang this process up.
fn take_a_terminal() {
    let (mut master, mut slave) = (0, 0);
    rustix::process::setsid().unwrap();
    // SAFETY: there is room for both descriptors, the other pointers may be null, and the ioctl
    // takes none.
    unsafe {
        let opened =
            libc::openpty(&mut master, &mut slave, ptr::null_mut(), ptr::null(), ptr::null());
        assert_eq!(opened, 0);
        assert_eq!(libc::ioctl(slave, libc::TIOCSCTTY, 0), 0);
    }
}

/// Whether a process has a controlling terminal, unless it has gone.
fn has_a_terminal(id: u32) -> Option<bool> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    // After its name come its state, parent, group, session and terminal.
    Some(stat.rsplit_once(')')?.1.split_whitespace().nth(4)? != "0")
}

/// Both go with this process.
fn plant_a_key_and_shared_memory() {
    let name = std::ffi::CString::new(SECRET).unwrap();
    // SAFETY: the strings outlive the calls, and the segment is attached where nothing else is.
    unsafe {
        // A keyring of this process's own, unless the host has none to offer.
        if libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, ptr::null::<u8>()) > 0
        {
            let (name, ring) = (name.as_ptr(), libc::KEY_SPEC_SESSION_KEYRING);
            assert!(
                libc::syscall(libc::SYS_add_key, c"user".as_ptr(), name, name, 1_usize, ring) > 0
            );
        }
        let segment = libc::shmget(libc::IPC_PRIVATE, 4096, 0o666);
        libc::shmat(segment, ptr::null(), libc::SHM_RDONLY);
        assert_eq!(libc::shmctl(segment, libc::IPC_RMID, ptr::null_mut()), 0);
    }
}

pub fn removing_everything_harms_nobody_else() -> Result<()> {
    let project = tempfile::tempdir().unwrap();
    fs::write(project.path().join("work"), "kept ").unwrap();
    let shown = Mount::new(project.path(), "/shown").mode(MountMode::ReadOnly);
    let wrecked =
        builder().mount(Mount::new(project.path(), "/workspace")).mount(shown).create()?;
    let (before, sibling) = (wrecked.snapshot()?, wrecked.fork()?);

    wrecked.shell("cd /; exec rm -rf $(ls -A | grep -vx -e proc -e sys) 2> /dev/null").run()?;
    assert!(!wrecked.files().exists("/bin")? && !wrecked.files().exists("/workspace")?);
    assert!(wrecked.apply().run().is_err());
    assert_eq!(fs::read_to_string(project.path().join("work")).unwrap(), "kept ");

    wrecked.rollback(&before)?;
    for intact in [&wrecked, &sibling] {
        assert_eq!(sh(intact, "cat /workspace/work /shown/work /dev/null"), "kept kept");
    }
    sh(&builder().create()?, "test -s /etc/passwd");
    Ok(())
}

pub fn unlisted_system_calls_are_absent() -> Result<()> {
    // With these arguments, a call that got through would do nothing, and give another errno.
    let program = "
import ctypes, errno, os
libc = ctypes.CDLL(None, use_errno=True)
def refused(why, **calls):
    for name, call in calls.items():
        if (libc.syscall(*map(ctypes.c_long, call + [0] * 3)), ctypes.get_errno()) != (-1, why):
            print(name)
refused(errno.ENOSYS, sysfs=[139, 3], kcmp=[312, 0, 0], keyctl=[250, -1], bpf=[321, -1],
    perf_event_open=[298, 0], userfaultfd=[323, -1], io_uring_setup=[425, 0], clone3=[435, 0],
    setns=[308, -1], open_by_handle_at=[304, -1], fsopen=[430, 0], pidfd_getfd=[438, -1])
refused(errno.EPERM, mount=[165, 1], new_user_namespace=[272, 0x10000001])
refused(errno.EAFNOSUPPORT, packet=[41, 17, 15], vsock=[41, 40, 15], crypto=[41, 38, 15])
print(*filter(lambda path: os.access(path, os.W_OK), ['/proc/sysrq-trigger', '/proc/sys/kernel/core_pattern']), end='')
print(*(line.split()[1] for line in open('/proc/self/status') if line.startswith(('CapBnd', 'Seccomp:'))))
";
    let sandbox = Sandbox::builder("host").pool(0).create()?;
    let output = sandbox.exec(["python3", "-ISc", program]).run()?.check()?;
    assert_eq!(output.text(), "00000000a00425fb 2\n");
    Ok(())
}

pub fn a_socket_under_usr_leads_nowhere() -> Result<()> {
    if env::var_os(PREPARED).is_none() {
        // In a mount namespace of its own, so that this machine's /usr stays as it is.
        let script = r#"mount -t tmpfs tmpfs /usr/src && exec "$0""#;
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "sh", "-c", script]).arg(env::current_exe().unwrap());
        panic!("{}", unshare.env(PREPARED, "1").exec());
    }
    let server = UnixListener::bind("/usr/src/socket").unwrap();
    fs::set_permissions("/usr/src/socket", PermissionsExt::from_mode(0o666)).unwrap();
    server.set_nonblocking(true).unwrap();

    let sandbox = Sandbox::builder("host").pool(0).create()?;
    let program = "import _socket as s; print(s.socket(s.AF_UNIX).connect_ex('/usr/src/socket'))";
    // A snapshot replaces the root, beneath which files must still move.
    sh(&sandbox, "mkdir a b; touch a/file");
    sandbox.snapshot()?;
    let errno = sh(&sandbox, &format!(r#"ln a/file b/file && python3 -ISc "{program}""#));
    assert!([libc::EACCES, libc::ECONNREFUSED].contains(&errno.parse().unwrap()), "{errno}");
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    Ok(())
}
