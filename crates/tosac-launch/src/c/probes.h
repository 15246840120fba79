/* Included ahead of a model's source, so that its probes call the runner. */
void tosac_enter(unsigned layer);
void tosac_leave(unsigned layer);
void tosac_enter_loop(unsigned loop);
void tosac_leave_loop(unsigned loop);
#define TOSAC_ENTER(layer) tosac_enter(layer)
#define TOSAC_LEAVE(layer) tosac_leave(layer)
#define TOSAC_LOOP_ENTER(loop) tosac_enter_loop(loop)
#define TOSAC_LOOP_LEAVE(loop) tosac_leave_loop(loop)
