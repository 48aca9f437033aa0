"""Every request here goes to a loopback server of the test's own."""

import gzip
import itertools
import random
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from steploop.tools.errors import InputError
from steploop.tools.web import WebLimits, html_text, is_public, web_tools
from support.endpoint import Endpoint, Raw


def page(body, content_type="text/html", **options):
    return Raw(body, content_type=content_type, **options)


def redirect(location):
    return Raw(status=302, headers={"Location": location})


def scrape(url, allow_private=True, **limits):
    return web_tools(url, WebLimits(allow_private=allow_private, **limits))[1].invoke({"url": url})


def served(answer, **limits):
    with Endpoint(get=lambda path: answer) as site:
        return scrape(site.origin, **limits).partition("\n")[2]


def test_which_address_strings_are_public():
    private = (
        "127.0.0.1 10.0.0.1 172.16.0.1 192.168.1.1 169.254.0.1 100.64.0.1 0.0.0.0 224.0.0.1 "
        "192.0.0.200 255.255.255.255 :: ::1 fe80::1%eth0 fc00::1 fec0::1 ff0e::1 "
        "::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::10.0.0.1 2002:7f00:1::"
    )
    assert not any(map(is_public, private.split()))
    assert all(map(is_public, ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"]))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "a@127.0.0.1"])
def test_a_private_address_is_refused_before_connecting(host):
    with Endpoint() as site, pytest.raises(InputError, match="private address"):
        scrape(site.origin.replace("127.0.0.1", host), allow_private=False)
    assert site.connections == []


def test_each_redirect_is_checked(tmp_path):
    with Endpoint() as inner:
        targets = {"/inner": inner.origin, "/loop": "/loop", "/file": tmp_path.as_uri()}
        with Endpoint(get=lambda path: redirect(targets[path])) as site:
            allowed = [site.origin.removeprefix("http://")]
            for path, why in [("inner", "private"), ("loop", "5 redirects"), ("file", "not a web")]:
                with pytest.raises(InputError, match=why):
                    scrape(f"{site.origin}/{path}", allowed)
    assert inner.connections == [] and site.paths.count("/loop") == 6


def test_the_source_is_the_last_address_and_keeps_its_host_name():
    with Endpoint(get=lambda path: page(b"Hi") if path == "/new" else redirect("new")) as site:
        origin = site.origin.replace("127.0.0.1", "localhost")
        assert scrape(origin + "/old") == f"Source: {origin}/new\nHi"
    assert site.headers[0]["host"] == origin.removeprefix("http://")


def test_only_readable_text_is_kept():
    html = """<title>Yield</title><style>p{}</style><nav><svg></svg>Menu</nav><script>x<y</script>
        <p>Heat  <b>to</b>\n220&deg;C</p><table><tr><th>T<td>5</table><pre>if x:\n  y</pre>A&B"""
    assert served(page(html.encode())) == "Yield\nHeat to 220°C\nT\t5\nif x:\n  y\nA&B"


def test_encodings():
    gbk = "温度很高".encode("gbk")
    assert served(page(gbk, "text/plain; charset=gb2312")) == "温度很高"
    assert served(page(b'<meta charset="gbk">' + gbk)) == "温度很高"
    assert served(page("温度很高".encode(), "text/html; charset=nonsense")) == "温度很高"


def test_broken_html_never_raises():
    rng = random.Random(0)
    pieces = [*"<>/&\"'=!? ", "<![", "<!--", "-->", "<p", "<pre>", "<td>", "<script>", "&#", "a"]
    for _ in range(500):
        assert html_text("ok<p>" + "".join(rng.choices(pieces, k=20))).startswith("ok")
    assert html_text("ok" + "<a " * 50_000) == "ok"


def test_size_is_limited_for_endless_and_compressed_bodies():
    endless = page(b"", pieces=itertools.repeat(b"x" * 700))
    packed = page(gzip.compress(b"x" * 5_000_000), headers={"Content-Encoding": "gzip"})
    for answer in (endless, packed):
        assert served(answer, max_bytes=1000) == "x" * 1000 + "\n[Cut at 1,000 bytes.]"


def test_time_is_limited_for_a_dripping_body():
    with pytest.raises(InputError, match=r"more than 0\.2 seconds"):
        served(page(b"", pieces=itertools.repeat(b"x"), pause=0.02), timeout=0.2)


def test_time_is_limited_for_dripping_headers():
    done = threading.Event()

    def drip():
        with server.accept()[0] as connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nX: ")
            while not done.wait(0.02):
                connection.sendall(b"x")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=drip, daemon=True).start()
        with pytest.raises(InputError, match="seconds"):
            scrape(f"http://127.0.0.1:{server.getsockname()[1]}", timeout=0.2)
        done.set()


def test_pages_that_cannot_be_read_say_why():
    for answer, why in [(page(b"%PDF", "application/pdf"), "pdf"), (Raw(status=404), "404")]:
        with pytest.raises(InputError, match=why):
            served(answer)


def test_search_sends_the_query_as_text_and_does_not_open_its_host_to_scraping():
    results = [{"url": f"https://example.org/{n}", "title": "A\nSource: B"} for n in range(20)]
    with Endpoint(get=lambda path: Raw({"results": results})) as site:
        search, scrape_web = web_tools(site.origin + "?language=zh")
        text = search.invoke({"query": "温度 &format=html#"})
        with pytest.raises(InputError, match="private"):
            scrape_web.invoke({"url": site.origin})
    [url] = map(urlsplit, site.paths)
    expected = {"language": ["zh"], "q": ["温度 &format=html#"], "format": ["json"]}
    assert (url.path, parse_qs(url.query)) == ("/search", expected)
    assert text.startswith("Source: https://example.org/0\nTitle: A Source: B\n")
    assert text.count("Excerpt") == 8


@pytest.mark.parametrize(
    "answer", [page(b"<html>"), Raw([]), Raw({"results": [1]}), Raw(status=403)]
)
def test_a_wrong_search_endpoint_is_explained(answer):
    with Endpoint(get=lambda path: answer) as site, pytest.raises(InputError, match="JSON"):
        web_tools(site.origin)[0].invoke({"query": "x"})


def test_powers_keep_their_meaning_and_a_sloppy_menu_hides_only_itself():
    assert html_text("10<sup>5</sup> Pa") == "10^5 Pa"
    assert html_text("<nav><nav><svg><path></nav>Menu</nav></nav><p>Body") == "Body"


@pytest.mark.parametrize("limits", [{"max_bytes": 0}, {"timeout": -1}, {"max_redirects": -1}])
def test_limits_that_make_no_sense_are_refused(limits):
    with pytest.raises(InputError, match=next(iter(limits))):
        WebLimits(**limits)


def test_which_addresses_an_allowance_covers():
    limits = WebLimits(allow_private=["[::1]:81", "Wiki.test"])
    urls = ["http://[::1]:81", "http://wiki.test:82", "http://[::1]", "http://a.wiki.test"]
    assert [limits.trusts(httpx.URL(url)) for url in urls] == [True, True, False, False]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_checks_the_certificate_against_the_name_not_the_address(tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test"
    command += " -addext subjectAltName=DNS:localhost"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with Endpoint(get=lambda path: page(b"Hi"), tls=tls) as site:
        named = site.origin.replace("127.0.0.1", "localhost")
        with pytest.raises(InputError, match="CERTIFICATE_VERIFY_FAILED"):
            scrape(named)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert scrape(named).endswith("\nHi")
        with pytest.raises(InputError, match="mismatch"):
            scrape(site.origin)


def test_engines_that_are_down_are_not_the_same_as_no_results():
    def search(**reply):
        with Endpoint(get=lambda path: Raw({"results": [], **reply})) as site:
            return web_tools(site.origin)[0]("tides")

    down = [["north", "CAPTCHA"]]
    assert search(unresponsive_engines=[]) == "No results."
    assert "a.org" in search(results=[{"url": "https://a.org"}], unresponsive_engines=down)
    with pytest.raises(InputError, match="did not respond: north: CAPTCHA"):
        search(unresponsive_engines=down)


def test_a_search_has_the_headers_that_a_limiter_wants_and_explains_its_refusal():
    with Endpoint(get=lambda path: Raw(status=429)) as site, pytest.raises(InputError, match="lim"):
        web_tools(site.origin)[0]("tides")
    assert site.headers[0]["accept-language"] and site.headers[0]["connection"] != "close"


def test_a_value_stays_in_its_column():
    page = """<table><tr><th></th><th>melts</th><th>boils</th></tr>
        <tr><td>ethanol</td> <td></td> <td>78</td></tr>
        <tr><td><p>water</p></td> <td><div>0</div></td> <td></td></tr></table>End"""
    assert html_text(page) == "\tmelts\tboils\nethanol \t\t78\nwater\t0\nEnd"
