/* A speaker sees one of three colours and says a word; a listener hears it and names a colour.
 * Both are paid if it is right, so they must learn a code.
 *
 *   cc signals.c -o signals $(pkg-config --cflags --libs libzmq msgpack)
 *   ./signals [ENDPOINT [AGENT]]
 */
#include <msgpack.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
#include <zmq.h>

enum { SPEAKER, LISTENER, CHOICES = 3 };
static void *link_socket;
static char session[48];
static int request_id, queued;
static msgpack_sbuffer body;
static msgpack_packer out;
static msgpack_unpacked reply;

static void text(msgpack_packer *to, const char *s) { msgpack_pack_str_with_body(to, s, strlen(s)); }
static void text_field(const char *name, const char *value) { text(&out, name), text(&out, value); }
static void int_field(const char *name, long value) { text(&out, name), msgpack_pack_long(&out, value); }

/* Queues a message. Its `fields` other fields must follow. */
static void message(const char *type, int fields) {
    queued++, msgpack_pack_map(&out, fields + 1), text_field("type", type);
}

static msgpack_object get(msgpack_object map, const char *name) {
    for (uint32_t i = 0; map.type == MSGPACK_OBJECT_MAP && i < map.via.map.size; i++) {
        msgpack_object_str key = map.via.map.ptr[i].key.via.str;
        if (key.size == strlen(name) && !memcmp(key.ptr, name, key.size)) return map.via.map.ptr[i].val;
    }
    return (msgpack_object){.type = MSGPACK_OBJECT_NIL};
}

/* Sends the queued messages, and returns the last of the reply's. It lasts until the next call. */
static msgpack_object ask(void) {
    static char answer[1 << 16];
    msgpack_sbuffer request;
    msgpack_packer head;
    msgpack_sbuffer_init(&request), msgpack_packer_init(&head, &request, msgpack_sbuffer_write);
    msgpack_pack_map(&head, 4);
    text(&head, "version"), msgpack_pack_int(&head, 1);
    text(&head, "session"), text(&head, session);
    text(&head, "id"), msgpack_pack_int(&head, ++request_id);
    text(&head, "messages"), msgpack_pack_array(&head, queued);
    msgpack_sbuffer_write(&request, body.data, body.size);
    zmq_send(link_socket, request.data, request.size, 0);
    msgpack_sbuffer_destroy(&request), msgpack_sbuffer_clear(&body), queued = 0;

    int size = zmq_recv(link_socket, answer, sizeof answer, 0);
    if (size < 0 || size > (int)sizeof answer) fputs("no usable reply from the controller\n", stderr), exit(1);
    msgpack_unpack_next(&reply, answer, size, NULL);
    msgpack_object_array messages = get(reply.data, "messages").via.array;
    msgpack_object last = messages.ptr[messages.size - 1], error = get(last, "text");
    if (error.type == MSGPACK_OBJECT_STR) fprintf(stderr, "%.*s\n", (int)error.via.str.size, error.via.str.ptr), exit(1);
    return last;
}

static long decide(int agent, long state) {
    message("State", 2), int_field("agent_id", agent), int_field("state", state);
    return get(ask(), "action").via.i64;
}

static void play(long seed) {
    long colour = seed % CHOICES;
    message("StartGame", 0);
    int right = decide(LISTENER, decide(SPEAKER, colour)) == colour;
    for (int agent = SPEAKER; agent <= LISTENER; agent++)
        message("Reward", 2), int_field("agent_id", agent), int_field("reward", right);
    message("FinishGame", 1), text_field("outcome", right ? "won" : "lost");
}

int main(int count, char **arguments) {
    int patience_ms = 60000;
    link_socket = zmq_socket(zmq_ctx_new(), ZMQ_REQ);
    zmq_setsockopt(link_socket, ZMQ_RCVTIMEO, &patience_ms, sizeof patience_ms);
    zmq_connect(link_socket, count > 1 ? arguments[1] : "tcp://127.0.0.1:5555");
    snprintf(session, sizeof session, "signals-%ld-%ld", (long)getpid(), (long)time(NULL));
    msgpack_packer_init(&out, &body, msgpack_sbuffer_write);

    message("Open", 2), text_field("simulator", "signals"), int_field("learn_games", 2000);
    for (int agent = SPEAKER; agent <= LISTENER; agent++) {
        message("StartExperiment", 4), int_field("agent_id", agent);
        text_field("agent_team", agent == SPEAKER ? "speaker" : "listener");
        text_field("agent_class", count > 2 ? arguments[2] : "q-learning:rate=0.1");
        text(&out, "actions"), msgpack_pack_array(&out, CHOICES);
        for (int action = 0; action < CHOICES; action++) msgpack_pack_int(&out, action);
    }
    for (;;) {
        message("NextGames", 0);
        msgpack_object deal = ask();
        if (get(deal, "phase").type == MSGPACK_OBJECT_NIL) break;
        msgpack_object_array dealt = get(deal, "seeds").via.array;
        long seeds[dealt.size + 1];
        for (uint32_t i = 0; i < dealt.size; i++) seeds[i] = dealt.ptr[i].via.i64;
        for (uint32_t i = 0; i < dealt.size; i++) play(seeds[i]);
    }
    message("FinishExperiment", 0);
    msgpack_object listener = get(get(get(get(ask(), "summary"), "test"), "teams"), "listener");
    printf("Understood in %.0f%% of test games.\n", 100 * get(listener, "win_rate").via.f64);
    return 0;
}
