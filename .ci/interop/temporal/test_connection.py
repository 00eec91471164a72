"""TLS, a client certificate and an API key, which nginx demands in front of the server."""

from rig import free_port, installed
from temporal_rig import TemporalCase, states

KEY = "temporal-key-0123456789"

CONFIG = """
daemon off;
master_process off;
user root;
pid nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  server {
    listen 127.0.0.1:%(port)d ssl;
    http2 on;
    ssl_certificate server.pem; ssl_certificate_key server.key;
    ssl_client_certificate ca.pem; ssl_verify_client on;
    location / {
      if ($http_authorization = "Bearer unknown") { return 401; }
      if ($http_authorization != "Bearer %(key)s") { add_header grpc-status 16; add_header content-type application/grpc; return 204; }
      grpc_pass %(server)s;
    }
  }
}
"""


class Connection(TemporalCase):
    def setUp(self):
        super().setUp()
        self.certify("ca")
        self.certify("stranger")
        for name in ["server", "client"]:
            self.certify(
                name, "-CA", "ca.pem", "-CAkey", "ca.key",
                "-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=DNS:{name}.test",
            )
        port = free_port()
        (self.dir / "nginx.conf").write_text(CONFIG % {"port": port, "key": KEY, "server": self.address})
        nginx = [installed("nginx/sbin/nginx"), "-p", str(self.dir), "-c", "nginx.conf", "-e", "stderr"]
        self.await_port(self.start(nginx), port)
        self.address = f"127.0.0.1:{port}"
        self.env |= {
            "TEMPORAL_API_KEY": KEY,
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH": "ca.pem", "TEMPORAL_TLS_SERVER_NAME": "server.test",
            "TEMPORAL_TLS_CLIENT_CERT_PATH": "client.pem", "TEMPORAL_TLS_CLIENT_KEY_PATH": "client.key",
        }

    def certify(self, name, *options):
        self.finish([
            "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
            "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options,
        ])

    def test_a_batch_runs_with_the_right_settings_and_with_no_others(self):
        self.start_worker()
        self.write_rows({"a": ""})
        self.assertEqual(states(self.batch("plain")), {"a": "done"})

        right = self.env
        for wrong, exits, expected in [
            ({"TEMPORAL_API_KEY": f"not-{KEY}"}, 4, "credentials"),
            ({"TEMPORAL_API_KEY": "unknown"}, 4, "401"),
            ({"TEMPORAL_TLS_SERVER_CA_CERT_PATH": "stranger.pem"}, 3, "certificate"),
            ({"TEMPORAL_TLS_SERVER_NAME": "other.test"}, 3, "certificate"),
        ]:
            with self.subTest(wrong):
                self.env = right | wrong
                message = self.refused("plain", id="other", exits=exits)
                self.assertIn(expected, message)
                self.assertNotIn(KEY, message)
        self.assertEqual(self.submits(), {"a": 1})
