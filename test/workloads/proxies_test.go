package workloads

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func followNginx(r *reader) {
	r.proxy("nginx", `kill -HUP "$pid"`, func(dir, addr, app string) []string {
		config := "daemon off; pid nginx.pid; error_log stderr info; events {}\nhttp { access_log off;\n"
		for _, kind := range strings.Fields("client_body proxy fastcgi uwsgi scgi") {
			config += fmt.Sprintf("%s_temp_path %[1]s;\n", kind)
		}
		config += r.block("nginx", 1, "listen 443", "listen "+addr, "/etc/nginx", dir, "127.0.0.1:8080", app) + "}\n"
		return []string{"nginx", "-e", "stderr", "-p", dir, "-c", write(dir+"/nginx.conf", config)}
	})
}

func followHAProxy(r *reader) {
	// HAProxy also drops the signal while it starts, and on a busy machine a reload can outlast the page's pause.
	const reload = `loads() { grep -c 'Loading success' log; }; before=$(loads)
		while [ "$(loads)" = "$before" ]; do kill -USR2 "$pid" || exit; sleep 0.5; done`
	r.proxy("haproxy", reload, func(dir, addr, app string) []string {
		config := "global\n maxconn 100\ndefaults\n timeout client 1m\n timeout server 1m\n timeout connect 1m\n" +
			r.block("haproxy", 1, "bind :443", "bind "+addr, "/etc/haproxy", dir, "127.0.0.1:8080", app)
		return []string{"sh", "-c", "exec haproxy -W -db -f " + write(dir+"/haproxy.cfg", config) + " 2>" + dir + "/log"}
	})
}

// proxy runs a program wholly as a user of its own, before an application. The script reloads it as its unit does.
func (r *reader) proxy(program, script string, configure func(dir, addr, app string) []string) {
	t := r.t
	rig.Need(t, program, "curl")
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	t.Cleanup(app.Close)
	dir, addr := serverUser.home(t), rig.FreeAddr(t)
	r.words["--unix-user root"] = "--unix-user " + serverUser.String()
	r.addRules(shortLife)
	web := join(t, r.hub, "web-01", "web").await("api")
	reload := "sh " + write(dir+"/reload", "cd "+dir+" && pid=$(cat pid) || exit\n"+script)
	r.watch(r.shell(web.endpoint(), "sudo", serverUser.sudo(t), "/etc/"+program, dir, "systemctl reload "+program, reload), r.heading, 2, dir+"/tls/crl.pem")
	server := serve(t, serverUser.command(t, configure(dir, addr, app.Listener.Addr().String())...), addr)
	rig.Eventually(t, "the server to answer", func() bool { _, err := presented(addr, dir); return err == nil })
	write(dir+"/pid", fmt.Sprint(server.PID()))

	r.check(guarded{
		Process: server, answer: "hello", forbidden: "error: 403",
		call: func(home string, pairs ...string) programs.Result {
			return r.page.Step(r.shell(nil, append(pairs, "/home/shop", home, "curl", "curl --connect-to ::"+addr)...), "curl", 2)
		},
		presents: func(home string) *x509.Certificate { return rig.Must(presented(addr, home)) },
	})
}

// presented is a server's certificate. Verifying it is curl's part.
func presented(addr, home string) (*x509.Certificate, error) {
	conn, err := tls.Dial("tcp", addr, &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{pairIn(home + "/tls")}})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0], nil
}
