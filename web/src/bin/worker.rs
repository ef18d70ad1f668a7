fn main() {
    highwater_web::worker::start();
}
