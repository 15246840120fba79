/* The part of <math.h> that a model uses, for a compiler without a C library. */
#pragma once

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)
#define signbit(x) __builtin_signbit(x)

float ceilf(float x);
float copysignf(float magnitude, float sign);
float fabsf(float x);
float floorf(float x);
float fmaf(float x, float y, float addend);
float fmaxf(float x, float y);
float fminf(float x, float y);
float nearbyintf(float x);
float rintf(float x);
float roundf(float x);
float sqrtf(float x);
float truncf(float x);
