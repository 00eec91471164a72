"""The Azure example on the long-running POST operations of Azure's own test server."""

from concurrent.futures import ThreadPoolExecutor

from rig import EXAMPLES, Case, free_port, get_json, installed

ENVELOPE = EXAMPLES / "azure-operation.jsonc"
REQUEST_ID = ["--header", "x-ms-client-request-id: 9C4D50EE-2D56-4CD3-8152-34347DC9F2B0"]
PRODUCT = {"id": "100", "name": "foo"}
PROVISIONED = PRODUCT | {"properties": {"provisioningState": "Succeeded"}}

# A path, further arguments, and the result.
SUCCESSES = [
    ("lro/post/payload/200", [], {"id": "1", "name": "product"}),
    ("lro/post/202/retry/200", [], PROVISIONED),
    ("lro/post/202/noretry/204", [], ""),
    ("lro/postasync/retry/succeeded", [], PROVISIONED),
    ("lro/postasync/noretry/succeeded", [], PROVISIONED),
    ("lro/list", [], [PRODUCT]),
    ("lro/LROPostDoubleHeadersFinalLocationGet", [], PRODUCT),
    ("lro/LROPostDoubleHeadersFinalAzureHeaderGetDefault", [], PRODUCT),
    ("lro/LROPostDoubleHeadersFinalAzureHeaderGet", ["--status-only"], {"status": "succeeded", "id": "100"}),
    ("lro/customheader/post/202/retry/200", REQUEST_ID, ""),
    ("lro/customheader/postasync/retry/succeeded", REQUEST_ID, {"status": "Succeeded"}),
    ("lroParameterizedEndpoints", [], "success"),
    ("lroConstantParameterizedEndpoints/iAmConstant", [], "success"),
]

# A path, and part of the message.
FAILURES = [
    ("lro/postasync/retry/failed", "Internal Server Error"),
    ("lro/postasync/retry/canceled", "Canceled"),
    ("lro/nonretryerror/post/400", "Expected bad request message"),
    ("lro/nonretryerror/post/202/retry/400", "Expected bad request message"),
    ("lro/nonretryerror/postasync/retry/400", "Expected bad request message"),
    ("lro/error/post/202/nolocation", "no `location`"),
    ("lro/error/post/202/retry/invalidheader", "HTTP 404"),
    ("lro/error/postasync/retry/invalidheader", "HTTP 404"),
    ("lro/error/postasync/retry/nopayload", "has no status"),
    ("lro/error/postasync/retry/invalidjsonpolling", "has no status"),
]

# A path whose every request first gets a 500, and its result.
SERVER_ERRORS = [
    ("lro/retryerror/post/202/retry/200", PROVISIONED),
    ("lro/retryerror/postasync/retry/succeeded", {"id": "100", "name": "sku"}),
]


class Azure(Case):
    def setUp(self):
        super().setUp()
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.env |= {"AZURE_ENDPOINT": self.url, "AZURE_ACCESS_TOKEN": "test-token"}
        script = installed("autorest/node_modules/@microsoft.azure/autorest.testserver/dist/cli/cli.js")
        self.await_port(self.start([installed("node/bin/node"), script, "run", "--port", str(port)]), port)

    def post(self, path, *arguments, envelope=ENVELOPE, exits=0):
        flags = ["--path", path, "--api-version", "2024-01-01", *arguments]
        return self.stepgraph("run", "--poll-interval", "0.1", str(envelope), "post", *flags, exits=exits)

    def test_every_post_operation(self):
        # A poll tolerates a 404 for ten seconds, so the failures run beside the rest.
        pool = self.enterContext(ThreadPoolExecutor(4))
        failing = [(path, text, pool.submit(self.post, path, exits=1)) for path, text in FAILURES]

        for path, arguments, result in SUCCESSES:
            with self.subTest(path):
                self.assertEqual(self.post(path, *arguments), result)

        # The server wants the POST again after its 500, which the example does only if told that it is safe.
        idempotent = self.dir / "idempotent.jsonc"
        idempotent.write_text(ENVELOPE.read_text().replace('"id": "submit",', '"id": "submit", "idempotent": true,'))
        for path, result in SERVER_ERRORS:
            with self.subTest(path):
                self.assertIn("HTTP 500", self.post(path, exits=6)["error"]["message"])
                self.assertEqual(self.post(path, envelope=idempotent), result)

        for path, text, run in failing:
            with self.subTest(path):
                self.assertIn(text, run.result()["error"]["message"])

        # The server counts each scenario that a client has played to its end.
        report = get_json(f"{self.url}/report/azure")
        scenarios = [name for name in report if "Post" in name and name.startswith(("LRO", "CustomHeader"))]
        self.assertEqual([name for name in scenarios if report[name] == 0], [])
        self.assertEqual(len(scenarios), 26)
