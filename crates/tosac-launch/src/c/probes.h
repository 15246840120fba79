/* Included ahead of a model's source, so that its probes call the runner. */
void tosac_enter(unsigned probe);
void tosac_leave(unsigned probe);
#define TOSAC_ENTER(probe) tosac_enter(probe)
#define TOSAC_LEAVE(probe) tosac_leave(probe)
