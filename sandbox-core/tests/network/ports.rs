//! The host's way in.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::thread;

use sandfork::blocking::Sandbox;
use sandfork::{Error, Result};

use crate::{PATIENCE, Subject, eventually, fetch, is_emulated, sh};

const ECHO: u16 = 7;

fn dial(host_port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, host_port))?;
    stream.set_read_timeout(Some(PATIENCE)).map(|()| stream)
}

pub fn get(host_port: u16) -> io::Result<String> {
    let mut stream = dial(host_port)?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let response = io::read_to_string(stream)?;
    Ok(response.split_once("\r\n\r\n").unwrap_or_default().1.into())
}

fn start_echo(sandbox: &Sandbox) -> UnixStream {
    sh(sandbox, &format!("nc -ll -p {ECHO} -e cat > /dev/null 2>&1 &"));
    eventually(|| sandbox.network().connect(ECHO).ok())
}

fn echoes(mut stream: impl Read + Write) -> bool {
    let mut reply = [0; 4];
    stream.write_all(b"ping").and_then(|()| stream.read_exact(&mut reply)).is_ok()
        && reply == *b"ping"
}

pub fn servers_on_loopback_are_reached(subject: &Subject) -> Result<()> {
    let sandbox = subject.builder().create()?;
    let network = sandbox.network();
    let [four, six] = [network.expose(8004)?, network.expose(8006)?];
    assert_eq!(get(four).unwrap_err().kind(), ErrorKind::ConnectionReset);
    let refused = network.connect(8004).unwrap_err();
    assert_eq!(
        (refused.code(), refused.errno().and_then(|it| it.name())),
        ("PORT", Some("ECONNREFUSED"))
    );

    sh(&sandbox, "echo -n page > index.html; httpd -p 127.0.0.1:8004 && httpd -p [::1]:8006");
    assert_eq!([get(four).unwrap(), get(six).unwrap()], ["page", "page"]);
    assert_eq!(sh(&sandbox, "tail -n +2 /proc/net/route"), "");

    assert_eq!(network.expose(8004)?, four);
    assert_eq!(network.exposed()?, [(8004, four), (8006, six)].into());
    assert!(matches!(network.expose(0), Err(Error::InvalidArgument { .. })));
    assert!(matches!(network.expose_at(8004, six), Err(Error::InvalidArgument { .. })));
    assert!(matches!(network.expose_at(8005, six), Err(Error::Host { .. })));

    // Below those that the kernel hands out, so that no other case comes to have it.
    let fixed = if subject.backend == "microvm" { 8081 } else { 8080 };
    assert!(network.unexpose(8004)? && !network.unexpose(8004)?);
    assert_eq!(network.expose_at(8004, fixed)?, fixed);
    assert_eq!(get(fixed).unwrap(), "page");
    assert!(network.unexpose(8004)? && dial(fixed).is_err());
    network.expose_at(8004, fixed)?;
    sandbox.close();
    assert!(dial(fixed).is_err());
    assert!(matches!(network.expose(8004), Err(Error::Closed)));
    Ok(())
}

/// The key, its answer and both frames are the examples of RFC 6455.
pub fn a_websocket_is_carried(subject: &Subject) -> Result<()> {
    let sandbox = subject.builder().create()?;
    sandbox.files().write("websocket.sh", include_str!("websocket.sh").as_bytes())?;
    sh(&sandbox, "nc -ll -p 81 -e sh websocket.sh > /dev/null 2>&1 &");
    eventually(|| sandbox.network().connect(81).ok());
    let mut stream = dial(sandbox.network().expose(81)?).unwrap();
    let mut exchange = |sent: &[u8], expected: &[u8]| {
        let mut reply = vec![0; expected.len()];
        stream.write_all(sent).and_then(|()| stream.read_exact(&mut reply)).unwrap();
        assert_eq!(reply, expected);
    };
    exchange(
        b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
          Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\r\n",
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
          Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n",
    );
    exchange(b"\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58", b"\x81\x05Hello");
    Ok(())
}

pub fn streams_are_duplex_and_outlast_a_rollback(subject: &Subject) -> Result<()> {
    let sandbox = subject.builder().create()?;
    let (host_port, before) = (sandbox.network().expose(ECHO)?, sandbox.snapshot()?);
    let plain = start_echo(&sandbox);
    let mut open = dial(host_port).unwrap();
    assert!(echoes(&open) && echoes(&plain));

    // More than every buffer on the way holds, and the reply's end follows only from the request's.
    let mut data = vec![0; if is_emulated() { 3 << 19 } else { 32 << 20 }];
    blake3::Hasher::new().finalize_xof().fill(&mut data);
    let (bulk, mut reply) = (dial(host_port).unwrap(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| (&bulk).write_all(&data).and_then(|()| bulk.shutdown(Shutdown::Write)));
        assert!(echoes(&open));
        (&bulk).read_to_end(&mut reply).unwrap();
    });
    assert!(reply == data);

    let fork = sandbox.fork()?;
    assert!(fork.network().exposed()?.is_empty() && echoes(&open));
    sandbox.rollback(&before)?;
    assert_eq!(open.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!((&plain).read(&mut [0]).unwrap(), 0);
    start_echo(&sandbox);
    assert!(echoes(dial(host_port).unwrap()));
    Ok(())
}

pub fn connections_are_limited_and_recover(subject: &Subject) -> Result<()> {
    let sandbox = subject.builder().create()?;
    let (network, mut open) = (sandbox.network(), vec![start_echo(&sandbox)]);
    let host_port = network.expose(ECHO)?;
    while open.len() < 256 {
        // One at a time, for the server's short queue.
        assert!(echoes(&open[open.len() - 1]));
        open.push(network.connect(ECHO)?);
    }
    assert!(matches!(network.connect(ECHO), Err(Error::TooLarge { .. })));
    assert!(!dial(host_port).is_ok_and(echoes));
    open.pop();
    eventually(|| dial(host_port).is_ok_and(echoes).then_some(()));
    Ok(())
}

pub fn sandboxes_cannot_reach_each_other(subject: &Subject) -> Result<()> {
    let server = subject.builder().allow("*").create()?;
    let client = subject.builder().allow("*").create()?;
    sh(&server, "echo -n mine > index.html; httpd -p 8000");

    // Every sandbox has the same address, so only the host's ports could lead to another.
    let through_the_host = format!("host.sandfork.internal:{}", server.network().expose(8000)?);
    assert_eq!(fetch(&client, &through_the_host).unwrap_err().len(), 1);
    client.network().allow(&through_the_host)?;
    assert_eq!(fetch(&client, &through_the_host), Ok("mine".into()));
    Ok(())
}
