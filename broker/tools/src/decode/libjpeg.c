/* Decodes a JPEG with libjpeg. This is C because libjpeg reports an error with longjmp, which must
 * not cross Rust's stack frames. jpeg.rs is the only caller. */

#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

/* Each scan is a pass over the whole image. Encoders write about ten. */
#define MAX_SCANS 500
/* Cameras leave up to this many stray bytes after a scan, when they flush a buffer. */
#define MAX_STRAY_BYTES 8
/* libjpeg reads up to this many bytes ahead of the pixels, and does not count them as skipped. */
#define MAX_READ_AHEAD_BYTES 16

/* jpeg.rs has the same layout. */
struct report {
    uint32_t width;
    uint32_t height;
    /* Why the file is refused. It is empty if the file is whole. */
    char fault[256];
};

struct decoder {
    /* This comes first, so that a callback can cast libjpeg's pointer to the whole structure. */
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    const uint8_t *bytes;
    struct report *report;
    jmp_buf on_fault;
    /* A bit for each colour component that some scan has held. */
    unsigned scanned_components;
    int lacks_end_marker;
};

#define REFUSE(decoder, ...)                                                                       \
    do {                                                                                           \
        snprintf((decoder)->report->fault, sizeof(decoder)->report->fault, __VA_ARGS__);           \
        longjmp((decoder)->on_fault, 1);                                                           \
    } while (0)

static void on_error(j_common_ptr jpeg)
{
    struct decoder *decoder = (struct decoder *)jpeg;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    int is_cut = decoder->lacks_end_marker || jpeg->err->msg_code == JWRN_HIT_MARKER;
    REFUSE(decoder, "%s: %s", is_cut ? "it is truncated" : "libjpeg cannot decode it", message);
}

/* Whether the bytes that libjpeg has just skipped, to reach a marker, hold no part of the image.
 * Damage inside a scan can make its pixels end early, which leaves the rest of its data over. */
static int is_padding(const struct decoder *decoder, long count)
{
    if (decoder->jpeg.input_scan_number == 0 || count <= MAX_STRAY_BYTES)
        return 1;
    if (decoder->lacks_end_marker)
        return 0;
    /* Longer padding repeats one value, and starts where the pixels end. A run that starts before
     * that has overwritten some of them. The source now stands at the marker. */
    const uint8_t *last = decoder->jpeg.src->next_input_byte - 1, *first = last;
    while (first > decoder->bytes && first[-1] == *last)
        first--;
    long run = last - first + 1;
    return run >= count && run <= count + MAX_READ_AHEAD_BYTES;
}

/* libjpeg only warns about damage, and makes up the pixels that it has lost. So every warning
 * refuses the file, except those that cost no pixel. */
static void on_message(j_common_ptr jpeg, int level)
{
    struct decoder *decoder = (struct decoder *)jpeg;
    if (level >= 0)
        return; /* It is a trace, and not a warning. */

    switch (jpeg->err->msg_code) {
    case JWRN_ADOBE_XFORM:
    case JWRN_JFIF_MAJOR:
    case JWRN_NOT_SEQUENTIAL:
        /* Encoders fill these header fields in loosely, and decoding does not need them. */
        return;
    case JWRN_JPEG_EOF:
        /* If pixels are missing too, JWRN_HIT_MARKER or require_all_scans will say so. */
        decoder->lacks_end_marker = 1;
        return;
    case JWRN_EXTRANEOUS_DATA:
        if (is_padding(decoder, jpeg->err->msg_parm.i[0]))
            return;
    }
    on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg)
{
    struct decoder *decoder = (struct decoder *)jpeg;
    if (decoder->jpeg.input_scan_number > MAX_SCANS)
        REFUSE(decoder, "it has more than %d scans", MAX_SCANS);
    for (int index = 0; index < decoder->jpeg.comps_in_scan; index++)
        decoder->scanned_components |= 1u << decoder->jpeg.cur_comp_info[index]->component_index;
}

/* libjpeg has no complaint about a file that ends between two scans. */
static void require_all_scans(struct decoder *decoder)
{
    const struct jpeg_decompress_struct *jpeg = &decoder->jpeg;
    int is_whole = decoder->scanned_components == (1u << jpeg->num_components) - 1;
    for (int component = 0; jpeg->progressive_mode && component < jpeg->num_components; component++)
        for (int coefficient = 0; coefficient < DCTSIZE2; coefficient++)
            is_whole &= jpeg->coef_bits[component][coefficient] == 0;
    if (!is_whole)
        REFUSE(decoder, "it is truncated: its last scans are missing");
}

/* Adobe's programs, which made CMYK in JPEG common, store 255 for no ink. */
static void cmyk_to_rgb(const struct jpeg_decompress_struct *jpeg, const uint8_t *cmyk, uint8_t *rgb)
{
    int flip = jpeg->saw_Adobe_marker ? 0 : 255;
    for (JDIMENSION x = 0; x < jpeg->output_width; x++, cmyk += 4)
        for (int colour = 0; colour < 3; colour++)
            *rgb++ = ((cmyk[colour] ^ flip) * (cmyk[3] ^ flip) + 127) / 255;
}

static void decode(struct decoder *decoder, uint64_t max_pixels, uint8_t *rgb)
{
    struct jpeg_decompress_struct *jpeg = &decoder->jpeg;
    jpeg_read_header(jpeg, TRUE);
    decoder->report->width = jpeg->image_width;
    decoder->report->height = jpeg->image_height;
    if ((uint64_t)jpeg->image_width * jpeg->image_height > max_pixels)
        REFUSE(decoder, "it has more than %llu pixels", (unsigned long long)max_pixels);

    int is_cmyk = jpeg->out_color_space == JCS_CMYK;
    if (rgb)
        jpeg->out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    else
        jpeg->scale_denom = 8; /* All of the data is still read, and only that can be damaged. */
    jpeg_start_decompress(jpeg);

    size_t row_bytes = (size_t)jpeg->output_width * jpeg->output_components;
    JSAMPROW scratch = jpeg->mem->alloc_large((j_common_ptr)jpeg, JPOOL_IMAGE, row_bytes);
    while (jpeg->output_scanline < jpeg->output_height) {
        uint8_t *target = rgb ? rgb + (size_t)jpeg->output_scanline * jpeg->output_width * 3 : NULL;
        JSAMPROW row = target && !is_cmyk ? target : scratch;
        jpeg_read_scanlines(jpeg, &row, 1);
        if (target && is_cmyk)
            cmyk_to_rgb(jpeg, scratch, target);
    }
    require_all_scans(decoder);
    jpeg_finish_decompress(jpeg);
}

/* `rgb` is NULL, or has room for three bytes for each of `max_pixels`. */
void stillmade_read_jpeg(const uint8_t *bytes, size_t length, uint64_t max_pixels, uint8_t *rgb,
                         struct report *report)
{
    struct decoder decoder = {.bytes = bytes, .report = report};
    decoder.progress.progress_monitor = on_progress;
    decoder.jpeg.err = jpeg_std_error(&decoder.errors);
    decoder.errors.error_exit = on_error;
    decoder.errors.emit_message = on_message;
    if (setjmp(decoder.on_fault) == 0) {
        jpeg_create_decompress(&decoder.jpeg);
        decoder.jpeg.progress = &decoder.progress;
        jpeg_mem_src(&decoder.jpeg, bytes, length);
        decode(&decoder, max_pixels, rgb);
    }
    jpeg_destroy_decompress(&decoder.jpeg);
}
