//go:build browser

package server_test

import (
	"bufio"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// browser drives one tab of headless Chromium, in the DevTools protocol over a pair of pipes.
type browser struct {
	*rig
	commands *os.File
	messages *bufio.Reader
	sent     int
	session  string
	// complaints is the exceptions that scripts threw, and what the page's policy blocked.
	complaints []string
}

// params is a JSON object.
type params map[string]any

// profileDir is where in its home directory the browser keeps its settings.
const profileDir = "profile"

var pictures = flag.String("to", "", "the `directory` for screenshots, if any are wanted")

func (r *rig) browser() *browser { return r.browserAt(r.TempDir()) }

func (r *rig) browserAt(home string) *browser {
	r.Helper()
	program, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		r.Fatalf("%v; install Chromium, or name it in CHROMIUM", err)
	}
	cmd := exec.Command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+filepath.Join(home, profileDir),
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-extensions", "--disable-dev-shm-usage", "--hide-scrollbars", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*", "about:blank")
	cmd.Env = append(os.Environ(), "HOME="+home)
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // It does not start as root otherwise.
	}
	theirCommands, commands, err := os.Pipe()
	r.must(err)
	messages, theirMessages, err := os.Pipe()
	r.must(err)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{theirCommands, theirMessages}, &syscall.SysProcAttr{Setpgid: true}
	r.must(cmd.Start())
	_, _ = theirCommands.Close(), theirMessages.Close()
	deadline, _ := r.ctx.Deadline()
	r.must(messages.SetReadDeadline(deadline.Add(5 * time.Second)))

	b := &browser{rig: r, commands: commands, messages: bufio.NewReader(messages)}
	r.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_, _, _ = cmd.Wait(), commands.Close(), messages.Close()
		if len(b.complaints) > 0 {
			r.Errorf("the browser complained:\n%s", strings.Join(b.complaints, "\n"))
		}
	})
	tab := call[struct{ TargetID string }](b, "Target.createTarget", params{"url": "about:blank"})
	b.session = call[struct{ SessionID string }](b, "Target.attachToTarget", params{"targetId": tab.TargetID, "flatten": true}).SessionID
	b.do("Runtime.enable", params{})
	b.do("Log.enable", params{})
	return b
}

func call[Result any](b *browser, method string, with params) (result Result) {
	b.Helper()
	b.sent++
	command := params{"id": b.sent, "method": method, "params": with}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	encoded, err := json.Marshal(command)
	b.must(err)
	_, err = b.commands.Write(append(encoded, 0))
	b.must(err)
	for {
		text, err := b.messages.ReadString(0)
		b.must(err)
		var message struct {
			ID            int
			Method        string
			Result, Error json.RawMessage
		}
		b.must(json.Unmarshal([]byte(text[:len(text)-1]), &message))
		switch {
		case message.Method == "Runtime.exceptionThrown", message.Method == "Log.entryAdded" && !strings.Contains(text, "net::ERR_"):
			b.complaints = append(b.complaints, text)
		case message.Error != nil:
			b.Fatalf("%s: %s", method, message.Error)
		case message.ID == b.sent:
			b.must(json.Unmarshal(message.Result, &result))
			return result
		}
	}
}

func (b *browser) do(method string, with params) {
	b.Helper()
	call[struct{}](b, method, with)
}

// eval gives the zero value for an expression that throws, as one does while the page loads.
func eval[Value any](b *browser, expression string) Value {
	b.Helper()
	return call[struct{ Result struct{ Value Value } }](b, "Runtime.evaluate", params{"expression": expression, "returnByValue": true}).Result.Value
}

func (b *browser) open(n *node) { b.do("Page.navigate", params{"url": "http://" + n.HTTPAddr() + "/"}) }

func (b *browser) window(width int, scheme string) {
	b.do("Emulation.setDeviceMetricsOverride", params{"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false})
	b.do("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": scheme}}})
}

// sees waits until an element is visible, with each of some texts in it.
func (b *browser) sees(selector string, texts ...string) {
	b.Helper()
	for _, text := range texts {
		for {
			shown := eval[string](b, fmt.Sprintf("(e => e.checkVisibility() ? e.innerText : '')(document.querySelector(%q))", selector))
			if strings.Contains(shown, text) {
				break
			}
			if time.Sleep(50 * time.Millisecond); b.ctx.Err() != nil {
				b.Fatalf("%s shows %q, want %q in it", selector, shown, text)
			}
		}
	}
}

// lacks checks that an element does not have a text in it now.
func (b *browser) lacks(selector, text string) {
	b.Helper()
	if shown := eval[string](b, fmt.Sprintf("document.querySelector(%q).innerText", selector)); strings.Contains(shown, text) {
		b.Errorf("%s shows %q, want no %q in it", selector, shown, text)
	}
}

func (b *browser) awaitTrue(expression string) {
	b.Helper()
	b.await(expression, func() bool { return eval[bool](b, expression) })
}

// point moves the mouse to a place in an element, given in shares of its width and height.
func (b *browser) point(selector string, across, down float64) (x, y float64) {
	b.Helper()
	box := eval[struct{ X, Y, Width, Height float64 }](b,
		fmt.Sprintf("(e => (e.scrollIntoView({block: 'nearest'}), e.getBoundingClientRect().toJSON()))(document.querySelector(%q))", selector))
	x, y = box.X+across*box.Width, box.Y+down*box.Height
	b.do("Input.dispatchMouseEvent", params{"type": "mouseMoved", "x": x, "y": y})
	return x, y
}

func (b *browser) click(selector string) {
	b.Helper()
	x, y := b.point(selector, 0.5, 0.5)
	b.clickAt(x, y, 1)
}

// clickAt takes a count of 2 for the second half of a double click.
func (b *browser) clickAt(x, y float64, count int) {
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.do("Input.dispatchMouseEvent", params{"type": kind, "x": x, "y": y, "button": "left", "clickCount": count})
	}
}

// tap puts a finger on the middle of an element, and lifts it.
func (b *browser) tap(selector string) {
	b.Helper()
	at := eval[[2]float64](b, fmt.Sprintf("(r => [r.x + r.width / 2, r.y + r.height / 2])(document.querySelector(%q).getBoundingClientRect())", selector))
	b.do("Input.dispatchTouchEvent", params{"type": "touchStart", "touchPoints": []params{{"x": at[0], "y": at[1]}}})
	b.do("Input.dispatchTouchEvent", params{"type": "touchEnd", "touchPoints": []params{}})
}

// enterKey replaces the key to find.
func (b *browser) enterKey(text string) {
	b.Helper()
	b.click("#key")
	eval[struct{}](b, "document.activeElement.select()")
	b.do("Input.insertText", params{"text": text})
}

// picture saves a screenshot of the whole page, if they are wanted.
func (b *browser) picture(name string) {
	b.Helper()
	if *pictures == "" {
		return
	}
	size := eval[[2]float64](b, "[innerWidth, document.body.offsetHeight]")
	b.do("Emulation.setDeviceMetricsOverride", params{"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": false})
	image := call[struct{ Data []byte }](b, "Page.captureScreenshot", params{})
	b.must(os.WriteFile(filepath.Join(*pictures, name+".png"), image.Data, 0o644))
}
