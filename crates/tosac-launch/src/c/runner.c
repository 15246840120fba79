/* Serves the launcher's requests on the device. protocol.rs describes the messages.
 *
 * The launcher puts these ahead of this text: a platform, the model's buffers as `inputs`, `outputs` and
 * `arena`, `call_model`, and the limits TOSAC_LAYERS, TOSAC_LOOPS and TOSAC_MOST_RUNS. With
 * TOSAC_SCRIPTED, requests come from the array `script`, for a device that can only write. */

/* A board may define this to do something as each layer starts, such as raise a pin. */
#ifndef TOSAC_LAYER_HOOK
#define TOSAC_LAYER_HOOK(layer)
#endif

static char line[256];
static size_t line_length;

static void flush(void) {
    platform_write(line, line_length);
    line_length = 0;
}

static void put_text(const char *text) {
    while (*text) {
        if (line_length == sizeof line) flush();
        line[line_length++] = *text++;
    }
}

static void put_hex(uint64_t value, int least_digits) {
    char digits[17] = {0};
    int first = 16;
    while (value != 0 || 16 - first < least_digits) {
        digits[--first] = "0123456789abcdef"[value & 15];
        value >>= 4;
    }
    put_text(digits + first);
}

static void begin(const char *kind) {
    put_text("@tosac ");
    put_text(kind);
}

static void field(uint64_t value) {
    put_text(" ");
    put_hex(value, 1);
}

static void end(void) {
    put_text("\n");
    flush();
}

static void report(const char *kind, uint64_t value) {
    begin(kind);
    field(value);
    end();
}

/* Writes to the launcher's log. The levels are 0 error, 1 warning, 2 information and 3 debugging. */
void tosac_log(unsigned level, const char *text) {
    begin("log");
    field(level);
    put_text(" ");
    put_text(text);
    end();
}

/* Each layer has a probe of its own, and then one for each of its loops. */
static struct probe {
    uint64_t total;
    uint32_t entries;
} probes[TOSAC_LAYERS + !TOSAC_LAYERS][1 + TOSAC_LOOPS], *running;
static int tracing;

static void enter(struct probe *probe) {
    probe->entries++;
    probe->total -= platform_counter();
}

void tosac_enter(unsigned layer) {
    if (tracing) report("enter", layer);
    TOSAC_LAYER_HOOK(layer);
    running = probes[layer];
    enter(running);
}

void tosac_leave(unsigned layer) {
    probes[layer]->total += platform_counter();
}

void tosac_enter_loop(unsigned loop) {
    enter(&running[1 + loop]);
}

void tosac_leave_loop(unsigned loop) {
    running[1 + loop].total += platform_counter();
}

#ifdef TOSAC_SCRIPTED
static int receive(void *data, size_t bytes) {
    static size_t position;
    (void)platform_read;
    if (bytes > sizeof script - position) return 0;
    memcpy(data, script + position, bytes);
    position += bytes;
    return 1;
}
#else
static int receive(void *data, size_t bytes) {
    for (size_t done = 0, got; done < bytes; done += got) {
        got = platform_read((char *)data + done, bytes - done);
        if (got == 0) return 0;
    }
    return 1;
}
#endif

#ifdef TOSAC_MEASURES_STACK
#define STACK_PAINT 0x5ca1ab1eu

/* Runs the model on a painted stack, and reports how much of the paint is gone. */
static int run_once(uint64_t *count) {
    volatile uint32_t *top = platform_stack_pointer(), *word;
    for (word = tosac_stack; word < top; word++) *word = STACK_PAINT;
    uint64_t start = platform_counter();
    int status = call_model();
    *count = platform_counter() - start;
    for (word = tosac_stack; word < top && *word == STACK_PAINT; word++) continue;
    report("stack", (uint64_t)(top - word) * sizeof *word);
    return status;
}
#else
static int run_once(uint64_t *count) {
    uint64_t start = platform_counter();
    int status = call_model();
    *count = platform_counter() - start;
    return status;
}
#endif

static void send_outputs(void) {
    enum { BYTES_PER_LINE = 96 };
    for (const struct buffer *output = outputs; output->data; output++) {
        for (size_t at = 0; at < output->bytes; at++) {
            if (at % BYTES_PER_LINE == 0) begin("data ");
            put_hex(output->data[at], 2);
            if (at % BYTES_PER_LINE == BYTES_PER_LINE - 1 || at + 1 == output->bytes) end();
        }
    }
}

static void send_probes(void) {
    for (int layer = 0; layer < TOSAC_LAYERS; layer++) {
        for (int place = 0; place <= TOSAC_LOOPS; place++) {
            if (probes[layer][place].entries == 0) continue;
            begin("probe");
            field((uint64_t)layer);
            field((uint64_t)place);
            field(probes[layer][place].entries);
            field(probes[layer][place].total);
            end();
        }
    }
}

static void serve(void) {
    static uint64_t counts[TOSAC_MOST_RUNS];
    struct {
        uint32_t reset, runs, trace, wants_outputs, timeout_s;
    } request;

    report("ready", 0);
    while (receive(&request, sizeof request)) {
        for (const struct buffer *input = inputs; input->data; input++) {
            if (!receive(input->data, input->bytes)) return;
        }
        tracing = request.trace != 0;
        memset(probes, 0, sizeof probes);
        platform_watchdog(request.timeout_s);
        if (request.reset) {
            tosac_log(3, "resetting the state");
            model_reset(arena);
            memset(probes, 0, sizeof probes);
        }
        int status = 0;
        uint32_t runs = 0;
        while (status == 0 && runs < request.runs) status = run_once(&counts[runs++]);
        platform_watchdog(0);

        for (uint32_t run = 0; run < runs; run++) report("count", counts[run]);
        send_probes();
        if (request.wants_outputs) send_outputs();
        report("done", (uint32_t)status);
    }
}
