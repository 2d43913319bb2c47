// Plays the host's end of both streams against the engine, as Yosys translated it to C++.
#include "engine.cpp"

using Engine = cxxrtl_design::p_engine;

// The falling edge does nothing in this design, so it is taken as having happened and not evaluated.
static void rising_edge(Engine &engine) {
    engine.prev_p_clk.set(false);
    engine.p_clk.set(true);
    engine.eval();
    engine.commit();
}

extern "C" Engine *engine_create() { return new Engine; }

extern "C" void engine_destroy(Engine *engine) { delete engine; }

// Sends `sending` words and receives `expected`, each with TUSER in bit 16 and TLAST in bit 17.
// Each end of the link hesitates in `stalls` cycles out of 256. Returns the cycles taken, or -1 if the engine hangs.
extern "C" int64_t engine_exchange(Engine *engine, const uint16_t *words, int64_t sending, uint32_t *replies,
                                   int64_t expected, uint32_t stalls, int64_t patience) {
    int64_t cycles = 0, sent = 0, received = 0, idle = 0;
    uint32_t random = 1;
    bool offering = false;
    for (; sent < sending || received < expected; cycles++) {
        if (idle++ > patience) return -1;
        random = random * 1664525 + 1013904223;
        offering = offering || (sent < sending && (random >> 24) >= stalls);
        const bool accepting = received < expected && (random >> 16 & 255) >= stalls;
        engine->p_s__axis__tvalid.set(offering);
        engine->p_s__axis__tdata.set<uint16_t>(offering ? words[sent] : random);
        engine->p_m__axis__tready.set(accepting);
        // No output comes straight from a register, so after this they are as they were just before the edge.
        rising_edge(*engine);
        if (offering && engine->p_s__axis__tready.get<bool>()) {
            sent++;
            idle = 0;
            offering = false;
        }
        if (accepting && engine->p_m__axis__tvalid.get<bool>()) {
            replies[received++] = engine->p_m__axis__tdata.get<uint32_t>() |
                                  engine->p_m__axis__tuser.get<uint32_t>() << 16 |
                                  engine->p_m__axis__tlast.get<uint32_t>() << 17;
            idle = 0;
        }
    }
    return cycles;
}
