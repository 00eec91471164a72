//! A real nginx that serves files of given sizes.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Child;
use std::thread::sleep;
use std::time::Duration;

use crate::measure::{Scratch, from_environment};

/// Has `/file/SIZE`, and the same as `/capped/SIZE` at 4 MiB/s a connection.
pub(crate) struct Nginx {
    pub(crate) address: SocketAddr,
    process: Child,
}

impl Nginx {
    pub(crate) fn start(scratch: &Scratch, sizes: &[usize]) -> Self {
        fs::create_dir(scratch.path("www")).unwrap();
        for size in sizes {
            let mut file = File::create(scratch.path(&format!("www/{size}"))).unwrap();
            io::copy(&mut io::repeat(b'x').take(*size as u64), &mut file).unwrap();
        }
        let free = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr());
        let address = free.unwrap();
        let config = format!(
            "daemon off; master_process off; user root; pid nginx.pid; events {{}}
             http {{
               access_log off; client_body_temp_path temp; proxy_temp_path temp;
               fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
               server {{
                 listen {address};
                 location /file/ {{ alias www/; sendfile on; }}
                 location /capped/ {{ alias www/; limit_rate 4m; }}
               }}
             }}"
        );
        fs::write(scratch.path("nginx.conf"), config).unwrap();
        let program = from_environment("STEPGRAPH_DOWNLOAD_PEERS").join("sbin/nginx");
        let mut command = scratch.command(program, "-c nginx.conf -e stderr -p");
        let process = command.arg(scratch.path("")).spawn().unwrap();
        let mut nginx = Self { address, process };
        while TcpStream::connect(address).is_err() {
            assert!(nginx.process.try_wait().unwrap().is_none(), "nginx ended");
            sleep(Duration::from_millis(10));
        }
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
